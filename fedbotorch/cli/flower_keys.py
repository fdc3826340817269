"""A day's certificate and node keys, for a deployment on loopback."""

from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
)


def write_certificate(certificate: Path, private: Path, host: str) -> None:
    """It signs itself, so it is also the root that the nodes trust."""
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
    """What `ssh-keygen -t ecdsa -b 384` writes. Returns the public key's file."""
    key = _write_private(private, PrivateFormat.OpenSSH).public_key()
    public = private.with_name(f"{private.name}.pub")
    public.write_bytes(key.public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH))
    return public


def _write_private(path: Path, form: PrivateFormat) -> ec.EllipticCurvePrivateKey:
    key = ec.generate_private_key(ec.SECP384R1())
    path.touch(0o600)
    path.write_bytes(key.private_bytes(Encoding.PEM, form, NoEncryption()))
    return key
