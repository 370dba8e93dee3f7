"""The key and the certificates with which a client calls."""

import codecs
import os
import ssl
from pathlib import Path

import grpc

File = str | os.PathLike[str]


def _read(name: str, path: File) -> str:
    """A file of ASCII, as any editor or shell saves it."""
    try:
        content = Path(path).expanduser().read_bytes()
    except OSError as error:
        raise ValueError(f"{name} is {os.fspath(path)!r}, which cannot be read: {error.strerror}") from None
    wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return content.decode("utf-16" if wide else "utf-8-sig", errors="replace")


def key_metadata(api_key: str | None) -> list[tuple[str, str]]:
    """Without `api_key`, it reads the variables that the server does."""
    if api_key is None and (path := os.environ.get("FUSELINE_API_KEY_FILE")):
        api_key = _read("FUSELINE_API_KEY_FILE", path)
    key = (os.environ.get("FUSELINE_API_KEY", "") if api_key is None else api_key).strip()
    if not (key.isascii() and key.isprintable()):
        raise ValueError("the API key must be printable ASCII")
    return [("authorization", f"Bearer {key}")] if key else []


# gRPC reports a file that it cannot use only as a failure to connect, so each is looked at here.
def _pem(name: str, path: File | None, kind: str) -> bytes | None:
    if path is None:
        return None
    content = _read(name, path)
    if f"{kind}-----" not in content:
        raise ValueError(f"{name} is {os.fspath(path)!r}, which has no {kind.lower()} in PEM")
    if "BEGIN ENCRYPTED" in content or "4,ENCRYPTED" in content:
        raise ValueError(f"{name} is encrypted; decrypt it with: openssl pkey -in FILE -out NEW")
    return content.encode()


def _system_authorities() -> bytes | None:
    """Those that Python trusts, a company's own among them. None leaves gRPC to its built-in list."""
    bundle = ssl.get_default_verify_paths().cafile
    return (
        Path(bundle).read_bytes() if bundle and "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH" not in os.environ else None
    )


def tls_credentials(ca: File | None, cert: File | None, key: File | None) -> grpc.ChannelCredentials:
    if (cert is None) != (key is None):
        raise ValueError("tls_cert and tls_key go together; they may name one file")
    return grpc.ssl_channel_credentials(
        root_certificates=_pem("tls_ca", ca, "CERTIFICATE") or _system_authorities(),
        private_key=_pem("tls_key", key, "PRIVATE KEY"),
        certificate_chain=_pem("tls_cert", cert, "CERTIFICATE"),
    )
