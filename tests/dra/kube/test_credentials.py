import base64
import datetime
import ipaddress
import json
import ssl
import sys

import pytest
from aiohttp import web
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from dra.base.errors import Problem
from dra.kube import credentials
from dra.kube.client import connect
from dra.kube.errors import Unavailable
from dra.kube.proxies import proxy_for
from tests.dra.kube.scripted import kubeconfig, serving

PEM = serialization.Encoding.PEM


def certificate(name, issuer=None, *, address=None):
    """With no key usage and no key identifiers, as MicroK8s and older EKS clusters make them."""
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name.from_rfc4514_string(f"CN={name}")
    signer, signing_key = (issuer[0].subject, issuer[1]) if issuer else (subject, key)
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(signer, subject, key.public_key(), 1, now - day, now + day)
    extension = x509.BasicConstraints(True, None)
    if address:
        extension = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(address))])
    return builder.add_extension(extension, False).sign(signing_key, hashes.SHA256()), key


def server_context(folder, issuer, address="127.0.0.1"):
    leaf, key = certificate("server", issuer, address=address)
    secret = key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (folder / "server.pem").write_bytes(leaf.public_bytes(PEM) + secret)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "server.pem")
    return context


async def echo(request):
    return web.json_response([[name.lower(), value] for name, value in request.headers.items()])


async def sent(path):
    async with connect(path) as kube:
        return await kube.read("/version", list[tuple[str, str]])


@pytest.fixture
def strict_python(monkeypatch):
    """What Python does from 3.13 on."""
    create = ssl.create_default_context

    def strict(*arguments, **options):
        context = create(*arguments, **options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", strict)


@pytest.mark.parametrize("in_a_pod", [False, True])
@pytest.mark.parametrize("intermediate", [False, True])
async def test_an_authority_that_kubectl_trusts_is_trusted(
    tmp_path, monkeypatch, strict_python, in_a_pod, intermediate
):
    authority = certificate("cluster", certificate("root") if intermediate else None)
    (tmp_path / "ca.crt").write_bytes(authority[0].public_bytes(PEM))
    async with serving(echo, server_context(tmp_path, authority)) as port:
        cluster = {"server": f"127.0.0.1:{port}", "certificate-authority": "ca.crt"}
        path = kubeconfig(tmp_path, cluster, {"token": "secret"})
        if in_a_pod:
            (tmp_path / "token").write_text("secret")
            (tmp_path / "namespace").write_text("drayard")
            monkeypatch.setattr(credentials, "_SERVICE_ACCOUNT", tmp_path)
            monkeypatch.delenv("KUBECONFIG", raising=False)
            monkeypatch.setenv("HOME", str(tmp_path))
            monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
            monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(port))
        assert ("authorization", "Bearer secret") in await sent(None if in_a_pod else path)


@pytest.mark.parametrize(("foreign", "address"), [(True, "127.0.0.1"), (False, "127.0.0.2")])
async def test_another_authoritys_or_another_hosts_certificate_is_refused(
    tmp_path, foreign, address
):
    authority = certificate("cluster")
    data = base64.b64encode(authority[0].public_bytes(PEM)).decode()
    tls = server_context(tmp_path, certificate("cluster") if foreign else authority, address)
    async with serving(echo, tls) as port:
        cluster = {"server": f"https://127.0.0.1:{port}", "certificate-authority-data": data}
        with pytest.raises(Unavailable, match="certificate"):
            await sent(kubeconfig(tmp_path, cluster))


@pytest.mark.parametrize("inline", [False, True])
async def test_a_client_certificate_is_shown_to_a_server_that_is_not_checked(tmp_path, inline):
    authority = certificate("cluster")
    leaf, key = certificate("jo", authority, address="127.0.0.1")
    secret = key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    user = {}
    for name, pem in (("client-certificate", leaf.public_bytes(PEM)), ("client-key", secret)):
        (tmp_path / name).write_bytes(pem)
        user |= {f"{name}-data": base64.b64encode(pem).decode()} if inline else {name: name}
    tls = server_context(tmp_path, authority)
    tls.verify_mode = ssl.CERT_REQUIRED
    tls.load_verify_locations(cadata=authority[0].public_bytes(PEM).decode())
    async with serving(echo, tls) as port:
        cluster = {"server": f"https://127.0.0.1:{port}", "insecure-skip-tls-verify": True}
        assert "authorization" not in dict(await sent(kubeconfig(tmp_path, cluster, user)))
        with pytest.raises(Unavailable):
            await sent(kubeconfig(tmp_path, cluster))


async def test_an_empty_authority_is_refused_and_does_not_stand_for_the_systems(tmp_path):
    (tmp_path / "ca.crt").touch()
    cluster = {"server": "https://127.0.0.1", "certificate-authority": "ca.crt"}
    with pytest.raises(Problem, match="its certificate-authority is empty"):
        await credentials.load(kubeconfig(tmp_path, cluster), None)


@pytest.mark.parametrize(
    ("user", "header"),
    [
        ({"tokenFile": "token", "token": "older"}, "Bearer newer"),
        ({"tokenFile": "missing", "token": "older"}, "Bearer older"),
        ({"username": "jo", "password": "pw"}, "Basic am86cHc="),
        ({"auth-provider": {"name": "oidc", "config": {"id-token": "a.e30.c"}}}, "Bearer a.e30.c"),
    ],
)
async def test_each_kind_of_user_is_named_to_the_server(tmp_path, user, header):
    (tmp_path / "token").write_text("newer\n")
    async with serving(echo) as port:
        path = kubeconfig(tmp_path, {"server": f"http://127.0.0.1:{port}"}, user)
        assert ("authorization", header) in await sent(path)


async def test_the_first_file_with_a_current_context_wins_and_empty_ones_are_skipped(tmp_path):
    (tmp_path / "empty").touch()
    (tmp_path / "later").write_text("current-context: production")
    async with serving(echo) as port:
        cluster = {"server": f"http://127.0.0.1:{port}", "proxy-url": ""}
        user = {"token": "a", "exec": None, "as": "jo", "as-groups": ["dev", "ops"]}
        files = [tmp_path / "empty", kubeconfig(tmp_path, cluster, user), tmp_path / "later"]
        headers = await sent(":".join(map(str, files)))
    assert [pair for pair in headers if pair[0].startswith("impersonate")] == [
        ("impersonate-user", "jo"),
        ("impersonate-group", "dev"),
        ("impersonate-group", "ops"),
    ]


LOGIN = f"""#!{sys.executable}
import json, os, pathlib, sys
count = pathlib.Path(__file__).with_name("count")
count.write_text(count.read_text() + "x")
print("open this page to log in", file=sys.stderr)
server = json.loads(os.environ["KUBERNETES_EXEC_INFO"])["spec"]["cluster"]["server"]
year = 2000 if count.read_text() == "x" else 2999
status = dict(token=server + count.read_text(), expirationTimestamp=f"{{year}}-01-01T00:00:00Z")
print(json.dumps(dict(status=status)))
sys.exit(int(os.environ["STATUS"]))
"""


def with_login(folder, server, status=0):
    (folder / "login").write_text(LOGIN)
    (folder / "login").chmod(0o700)
    (folder / "count").touch()
    plugin = {
        "apiVersion": "client.authentication.k8s.io/v1",
        "command": "./login",
        "args": None,
        "env": [{"name": "STATUS", "value": json.dumps(status)}],
        "provideClusterInfo": True,
    }
    return kubeconfig(folder, {"server": server}, {"exec": plugin})


async def test_a_login_program_is_heard_and_runs_again_once_its_token_has_run_out(tmp_path, capfd):
    async with serving(echo) as port:
        server = f"http://127.0.0.1:{port}"
        async with connect(with_login(tmp_path, server)) as kube:
            for _ in range(2):
                headers = dict(await kube.read("/version", list[tuple[str, str]]))
                assert headers["authorization"] == f"Bearer {server}xx"
    assert "open this page" in capfd.readouterr().err


async def test_a_login_program_that_fails_is_an_error(tmp_path):
    with pytest.raises(Problem, match="login ended with status 3; log in again"):
        await credentials.load(with_login(tmp_path, "http://127.0.0.1", 3), None)


@pytest.mark.parametrize(
    ("host", "exempt", "direct"),
    [
        ("10.96.0.1:443", "example.com, 10.96.0.0/12", True),
        ("10.96.0.1:443", "10.0.0.0/16,", False),
        ("10.96.0.1:6443", "10.96.0.1:6443", True),
        ("10.96.0.1:6443", "10.96.0.1:443", False),
        ("[fd00::1]:443", "fd00::/8", True),
        ("api.example.com", "example.com", True),
        ("api.example.com", "*.example.com", True),
        ("api.example.com", "ample.com", False),
        ("api.example.com", "*", True),
        ("127.0.0.1:6443", "", True),
    ],
)
def test_no_proxy_is_read_as_kubectl_reads_it(monkeypatch, host, exempt, direct):
    monkeypatch.setenv("HTTPS_PROXY", "proxy.example:3128")
    monkeypatch.setenv("NO_PROXY", exempt)
    monkeypatch.delenv("no_proxy", raising=False)
    assert proxy_for(f"https://{host}") == (None if direct else "http://proxy.example:3128")


def test_a_socks_proxy_is_refused_by_name():
    with pytest.raises(Problem, match="cannot use a socks5 proxy"):
        proxy_for("https://api.example.com", "socks5://localhost:1080")
