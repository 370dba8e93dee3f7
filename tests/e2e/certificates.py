"""Certificates made on the spot, by the openssl command."""

import dataclasses
import ssl
import subprocess
from pathlib import Path

import grpc
from serving import CHANNEL_OPTIONS

ELLIPTIC = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256")


def openssl(*arguments):
    subprocess.run(["openssl", *map(str, arguments)], check=True, capture_output=True)


@dataclasses.dataclass
class Identity:
    cert: Path
    key: Path

    @property
    def flags(self):
        return ["--tls-cert", self.cert, "--tls-key", self.key]

    def sign(self, name, *options, authority=False):
        """Its file ends with this one's certificate, unless this is a root."""
        made = make(
            self.cert.parent, name, "-CA", self.cert, "-CAkey", self.key, *options, authority=authority
        )
        if self.cert.stem == "intermediate":
            made.cert.write_bytes(made.cert.read_bytes() + self.cert.read_bytes())
        return made


def make(folder, name, *options, authority=False, kind=ELLIPTIC):
    """Self-signed, unless `options` name an authority."""
    made = Identity(folder / f"{name}.pem", folder / f"{name}.key")
    uses = ["keyUsage=keyCertSign"] if authority else ["subjectAltName=IP:127.0.0.1,DNS:localhost"]
    uses.append(f"basicConstraints=critical,CA:{str(authority).upper()}")
    extensions = [word for use in uses for word in ("-addext", use)]
    files = ["-out", made.cert, "-keyout", made.key]
    openssl("req", "-x509", *kind, "-nodes", "-subj", f"/CN={name}", *extensions, *files, *options)
    return made


def context(authority, own=None):
    tls = ssl.create_default_context(cafile=authority.cert)
    if own:
        tls.load_cert_chain(own.cert, own.key)
    return tls


def channel(address, authority, own=None):
    pair = (own.key.read_bytes(), own.cert.read_bytes()) if own else ()
    credentials = grpc.ssl_channel_credentials(authority.cert.read_bytes(), *pair)
    return grpc.secure_channel(address, credentials, CHANNEL_OPTIONS)
