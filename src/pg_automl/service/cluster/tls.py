"""Mutual TLS for Dask, which runs whatever it is sent.

The service keeps a private certificate authority. A bundle is one PEM file: a key, its
certificate, and the authority's certificate. Whoever holds one can run code on every segment.
"""

from __future__ import annotations

import datetime
import os
import re
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from distributed import Security

from pg_automl.common.errors import InvalidParameter

_LIFETIME = datetime.timedelta(days=3650)
_BLOCK = re.compile(r"-----BEGIN ([A-Z ]+)-----.+?-----END \1-----", re.DOTALL)


class Authority:
    def __init__(self, folder: Path) -> None:
        path = folder / "authority.pem"
        if not path.exists():
            folder.mkdir(0o700, parents=True, exist_ok=True)
            draft = path.with_suffix(".new")
            with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
                file.write(_certify("pg_automl authority", None))
            draft.rename(path)
        key = serialization.load_pem_private_key(path.read_bytes(), None)
        assert isinstance(key, ec.EllipticCurvePrivateKey)
        self.key = key
        self.certificate = x509.load_pem_x509_certificate(path.read_bytes())

    def issue(self) -> str:
        own = self.certificate.public_bytes(serialization.Encoding.PEM)
        return (_certify("pg_automl segment", self) + own).decode()


def security(bundle: str) -> Security:
    blocks = [(match[1], match[0] + "\n") for match in _BLOCK.finditer(bundle)]
    keys = [block for kind, block in blocks if kind.endswith("PRIVATE KEY")]
    certificates = [block for kind, block in blocks if kind == "CERTIFICATE"]
    if len(keys) != 1 or not certificates:
        raise InvalidParameter(
            "the bundle must hold a private key, its certificate and the authority's, as PEM",
            "Make one with `pg-automl bundle -o FILE`.",
        )
    own = {"key": keys[0], "cert": certificates[0]}
    roles = {f"tls_{r}_{k}": v for r in ("client", "scheduler", "worker") for k, v in own.items()}
    return Security(require_encryption=True, tls_ca_file=certificates[-1], **roles)


def _certify(name: str, issuer: Authority | None) -> bytes:
    """Return a new key and its certificate, which is an authority's if there is no issuer."""
    key = ec.generate_private_key(ec.SECP256R1())
    signer = issuer.key if issuer else key
    root = issuer is None
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    now = datetime.datetime.now(datetime.timezone.utc)
    usage = x509.KeyUsage(
        digital_signature=True,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        key_cert_sign=root,
        crl_sign=root,
        encipher_only=False,
        decipher_only=False,
    )
    certificate = (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(issuer.certificate.subject if issuer else subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - datetime.timedelta(days=1))  # another host's clock may lag
        .not_valid_after(now + _LIFETIME)
        .add_extension(x509.BasicConstraints(ca=root, path_length=None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
        .add_extension(
            x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), False
        )
        .sign(signer, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return private + certificate.public_bytes(pem)
