"""Reads the operator's folder of node keys, and generates keys for the demo."""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
    load_ssh_public_key,
)

from fedbotorch import checks as check
from fedbotorch.errors import ArgumentError, FormatError
from fedbotorch.formats import prefix_errors, read_text


def sites_by_key(folder: Path, names: Iterable[str]) -> dict[bytes, str]:
    """Map the key in each `SITE.pub`, encoded as Flower reports it, to its site."""
    sites: dict[bytes, str] = {}
    known = dict.fromkeys(names)
    for path in sorted(folder.glob("*.pub")):
        text = read_text(path)
        with prefix_errors(path):
            site = check.one_of("its name", path.stem, known)
            if (owner := sites.setdefault(_public_key(text), site)) != site:
                raise FormatError(f"it holds the same key as {owner}.pub")
    if not sites:
        raise ArgumentError(
            f"{folder} holds no keys. Put each site's public key there, as SITE.pub"
        )
    return sites


def _public_key(text: str) -> bytes:
    try:
        key = load_ssh_public_key(text.strip().encode())
    except (ValueError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, ec.EllipticCurvePublicKey):
        raise FormatError("it is not a public key from `ssh-keygen -t ecdsa -b 384`")
    return key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)


def write_certificate(certificate: Path, private: Path, host: str) -> None:
    """Write a self-signed TLS certificate that lasts a day, and its private key."""
    key = _write_private(private, PrivateFormat.PKCS8)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, host)])
    now, day = datetime.now(UTC), timedelta(days=1)
    addresses = x509.SubjectAlternativeName([x509.IPAddress(ip_address(host))])
    builder = x509.CertificateBuilder(
        name, name, key.public_key(), x509.random_serial_number(), now - day, now + day
    )
    signed = builder.add_extension(addresses, critical=False).sign(key, hashes.SHA256())
    certificate.write_bytes(signed.public_bytes(Encoding.PEM))


def write_node_key(private: Path) -> Path:
    """Write a key pair like `ssh-keygen -t ecdsa -b 384`. Return the public file."""
    key = _write_private(private, PrivateFormat.OpenSSH).public_key()
    public = private.with_name(f"{private.name}.pub")
    public.write_bytes(key.public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH))
    return public


def _write_private(path: Path, form: PrivateFormat) -> ec.EllipticCurvePrivateKey:
    key = ec.generate_private_key(ec.SECP384R1())
    path.touch(0o600)
    path.write_bytes(key.private_bytes(Encoding.PEM, form, NoEncryption()))
    return key
