"""Checking a server's certificate as kubectl and other Go programs do, on every Python."""

import base64
import ssl
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any


def like_kubectl(context: ssl.SSLContext) -> ssl.SSLContext:
    """The signatures, the dates and the host's name are still checked."""
    # Python 3.13 demands extensions that the authorities of MicroK8s and older EKS clusters lack.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    # Whatever is in the CA file is trusted, and need not be a root.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    return context


def of_kubeconfig(cluster: Mapping[str, Any], user: Mapping[str, Any]) -> ssl.SSLContext:
    """Trusts the cluster's authority, or the system's if it names none, and shows who we are."""
    authority = _pem(cluster, "certificate-authority")
    if authority is not None and not authority.strip():
        raise ValueError("its certificate-authority is empty")
    # What lies outside the certificates, such as a comment, need not be ASCII.
    text = None if authority is None else authority.decode("ascii", errors="ignore")
    context = ssl.create_default_context(cadata=text)
    if cluster.get("insecure-skip-tls-verify"):
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if (certificate := _pem(user, "client-certificate")) is not None:
        with tempfile.NamedTemporaryFile() as both:  # Python reads a key from a file only
            both.write(certificate + b"\n" + (_pem(user, "client-key") or b""))
            both.flush()
            context.load_cert_chain(both.name)
    return like_kubectl(context)


def _pem(entry: Mapping[str, Any], key: str) -> bytes | None:
    """What is written in the kubeconfig itself wins over a file that it names."""
    if f"{key}-data" in entry:
        return base64.b64decode(entry[f"{key}-data"])
    return Path(entry[key]).read_bytes() if key in entry else None
