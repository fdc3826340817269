"""docs/deployment.md, followed as written but for its addresses and folder."""

import os
import re
import shutil
import socket
import ssl
import sysconfig
from contextlib import ExitStack, contextmanager, suppress
from http.client import HTTPSConnection

import psutil
import pytest

import fedbotorch as fb
from fedbotorch.integrations.flower.processes import Supervisor
from fedbotorch.integrations.flower.programs import QUIET
from tests.manual import ROOT, blocks

HOST = "127.0.0.1"
PATH = os.pathsep.join(
    [sysconfig.get_path("scripts"), *os.get_exec_path(), "/usr/sbin"]
)
PROGRAMS = ("nginx", "openssl", "ssh-keygen")

pytestmark = [
    pytest.mark.processes,
    pytest.mark.skipif(
        not all(shutil.which(name, path=PATH) for name in PROGRAMS),
        reason=f"needs {', '.join(PROGRAMS)}",
    ),
]

MODEL = """
def fit(lr, width, activation):
    return lr + 1 / width

def validation_loss(model):
    return model
"""
NGINX = """
daemon off; master_process off; pid nginx.pid;
events {}
http {
    access_log off;
    client_body_temp_path a; proxy_temp_path b; fastcgi_temp_path c;
    uwsgi_temp_path d; scgi_temp_path e;
    include server.conf;
}
"""


class Reader:
    """Someone who types the manual's commands, with each folder as a machine."""

    def __init__(self, processes, operator):
        self.processes, self.operator, self.started = processes, operator, []
        with ExitStack() as stack:
            held = [stack.enter_context(socket.create_server((HOST, 0))) for _ in "abc"]
            self.link, self.proxy, self.node = (s.getsockname()[1] for s in held)

    def text(self, language, holding=""):
        (block,) = (b for b in blocks("deployment.md", language) if holding in b)
        here = {
            "8000": str(self.link),
            "listen 443": f"listen {HOST}:{self.proxy}",
            "link.example.org:443": f"{HOST}:{self.proxy} --port {self.node}",
            "/srv/campaign": str(self.operator),
        }
        return re.sub("|".join(map(re.escape, here)), lambda m: here[m[0]], block)

    def command(self, first_words):
        script = self.text("sh", first_words).replace("\\\n", "")
        (line,) = (each for each in script.splitlines() if each.startswith(first_words))
        return line

    def start(self, folder, script, *, service=True):
        environment = {"PATH": PATH, "HOME": str(folder), "OMP_NUM_THREADS": "1"}
        # Even if the product failed to, the test must send nothing to Flower's makers.
        environment |= QUIET | {"PYTHONPATH": str(ROOT)}
        command = ["sh", "-ec", script]
        log = folder / f"{len(self.started)}.log"
        process = self.processes.start(command, log, environment, service=service)
        self.started.append(psutil.Process(process.pid))
        return process

    def run(self, folder, script):
        process = self.start(folder, script, service=False)
        self.processes.wait(process.has_ended, script)
        assert process.returncode == 0, process.output
        return process.output

    def family(self):
        members = []
        for process in self.started:
            with suppress(psutil.NoSuchProcess):
                members += [process, *process.children(recursive=True)]
        return members

    def listeners(self):
        found = set()
        for process in self.family():
            with suppress(psutil.NoSuchProcess):
                sockets = process.net_connections("tcp")
                found |= {s.laddr for s in sockets if s.status == psutil.CONN_LISTEN}
        return found

    def await_port(self, port):
        self.processes.wait(lambda: (HOST, port) in self.listeners(), "a port")

    def status_of(self, port, path):
        trust = ssl.create_default_context(cafile=self.operator / "link.pem")
        connection = HTTPSConnection(HOST, port, context=trust, timeout=300)
        try:
            connection.request(
                "POST", path, b"", {"content-type": "application/protobuf"}
            )
            return connection.getresponse().status
        finally:
            connection.close()


@contextmanager
def reading(operator):
    with Supervisor() as processes:
        reader = Reader(processes, operator)
        try:
            yield reader
        finally:
            # Flower starts some of its processes in groups of their own.
            for process in reader.family():
                with suppress(psutil.NoSuchProcess):
                    process.kill()


def edit(path, key, value):
    text = re.sub(rf"(?m)^{key} = .*", f"{key} = {value}", path.read_text("utf-8"))
    path.write_text(text, "utf-8")


def set_up_the_operator(reader, operator):
    reader.run(operator, reader.command("fedbotorch init"))
    edit(operator / "federation.toml", "sites", '["oslo"]')
    edit(operator / "federation.toml", "trials", 6)
    reader.run(operator, reader.command("openssl"))
    reader.start(operator, reader.command("fedbotorch flower superlink"))
    (operator / ".flwr").mkdir(exist_ok=True)
    (operator / ".flwr" / "config.toml").write_text(reader.text("toml"))
    (operator / "server.conf").write_text(reader.text("nginx"))
    (operator / "nginx.conf").write_text(NGINX)
    reader.start(operator, 'nginx -e stderr -p "$PWD" -c nginx.conf')
    reader.await_port(reader.link)
    reader.await_port(reader.proxy)


def set_up_the_site(reader, operator, site):
    for name in ("link.pem", "node.toml", "federation.toml"):
        shutil.copy(operator / name, site)
    edit(site / "node.toml", "site", '"oslo"')
    (site / "train.py").write_text(MODEL + reader.text("py"))
    reader.run(site, reader.command("ssh-keygen"))
    shutil.copy(site / "node-key.pub", operator)
    reader.run(operator, reader.text("sh", "flwr supernode register"))
    reader.start(site, reader.command("fedbotorch flower supernode"))


def test_a_campaign_runs_through_a_proxy_that_hides_the_control_api(tmp_path):
    operator, site = tmp_path / "operator", tmp_path / "oslo"
    operator.mkdir()
    site.mkdir()
    with reading(operator) as reader:
        set_up_the_operator(reader, operator)
        set_up_the_site(reader, operator, site)
        log = reader.run(operator, reader.command("fedbotorch flower flwr run"))
        assert "1 of 1 sites have finished" in log
        assert {host for host, _ in reader.listeners()} == {HOST}

        control = "/v1/control/list-runs"
        assert reader.status_of(reader.link, control) == 200
        assert reader.status_of(reader.proxy, control) == 403
        assert reader.status_of(reader.proxy, f"/v1/fleet/../..{control}") == 403

    federation = fb.Federation.load(site / "federation.toml")
    server = fb.Server(federation, storage=operator / "server.db")
    tuner = fb.Tuner(federation, "oslo", storage=site / "site.db")
    assert [trial.state for trial in tuner.trials] == ["complete"] * 6
    assert tuner.broadcasts == server.broadcasts
    assert server.epsilon == pytest.approx(3, abs=1e-3)
