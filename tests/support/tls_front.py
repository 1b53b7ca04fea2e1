import ssl
from contextlib import asynccontextmanager

import trustme

from tests.support.outside import ROOT, nginx
from tests.support.rig import free_port


@asynccontextmanager
async def tls_front(folder, *replica_urls):
    """deploy/nginx.conf before two replicas. Yields its URL, and a context that trusts it."""
    authority, trust, port = trustme.CA(), ssl.create_default_context(), free_port()
    authority.configure_trust(trust)
    certificate = authority.issue_cert("127.0.0.1")
    certificate.cert_chain_pems[0].write_to_path(folder / "fullchain.pem")
    certificate.private_key_pem.write_to_path(folder / "key.pem")
    config = (ROOT / "deploy/nginx.conf").read_text()
    for shipped, url in zip(("127.0.0.1:8080 ", "127.0.0.1:8081 "), replica_urls, strict=True):
        config = config.replace(shipped, url.removeprefix("http://") + " ")
    config = config.replace("listen 443", f"listen 127.0.0.1:{port}").replace("/etc/ssl/firstword", str(folder))
    async with nginx(folder, config, port):
        yield f"https://127.0.0.1:{port}", trust
