"""Debian's Postfix and Rspamd, with a minimal base configuration and the snippets in docs/filtering.md."""

import json
import os
import pwd
import re
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from tests.helpers import ROOT

DOCUMENTED_SNIPPETS = re.findall(
    r"^```(?:ini|ucl|lua|regexp)\n(.*?)^```", (ROOT / "docs" / "filtering.md").read_text(), re.S | re.M
)
MAIN_CF, LOCAL_LUA, MILTER_HEADERS, EXTERNAL_SERVICES, HEADER_CHECKS, MULTIMAP = DOCUMENTED_SNIPPETS
_SERVICES = """\
127.0.0.1:2525 inet n - n - - smtpd
cleanup unix n - n - 0 cleanup
qmgr unix n - n 300 1 qmgr
anvil unix - - n - 1 anvil
rewrite unix - - n - - trivial-rewrite
bounce unix - - n - 0 bounce
defer unix - - n - 0 bounce
virtual unix - n n - - virtual
proxymap unix - - n - - proxymap
postlog unix-dgram n - n - 1 postlogd
"""


def is_isolated():
    """Return whether loopback is the only network interface, apart from the kernel's default tunnel devices."""
    return [name for _, name in socket.if_nameindex() if not re.match("tunl|sit|ip6|gre|erspan|ip_vti", name)] == ["lo"]


def wait_for_port(port):
    """Poll until `port` on loopback accepts a connection. Raise `TimeoutError` after 120 s."""
    deadline = time.monotonic() + 120
    while time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.1)
    raise TimeoutError(f"timed out waiting for a listener on port {port}")


@contextmanager
def create_home():
    """Yield a world-readable temporary directory for the servers. Requires a private network namespace."""
    assert is_isolated(), "these servers run only in a private network namespace"
    with tempfile.TemporaryDirectory(prefix="delivery-") as directory:
        os.chmod(directory, 0o755)
        yield Path(directory)


@contextmanager
def run_rspamd(directory, configuration):
    """Run Rspamd with `configuration` and its files in `directory` for the duration of the context.

    It listens as a milter on port 11332, and for HTTP and the spamd protocol on 11333.
    """
    (directory / "rspamd").mkdir()
    shutil.chown(directory / "rspamd", "_rspamd")
    (directory / "rspamd.conf").write_text(
        f"""{configuration}
logging {{ type = "file"; filename = "{directory}/rspamd/log"; level = "error"; }}
actions {{ reject = 1000; }}
worker "normal" {{ bind_socket = "127.0.0.1:11333"; count = {os.cpu_count()}; }}
worker "rspamd_proxy" {{ bind_socket = "127.0.0.1:11332"; milter = true; count = 1; upstream "own" {{ default = true; self_scan = true; }} }}
"""
    )
    directory_options = [f"--var={name}={directory}/rspamd" for name in ("DBDIR", "RUNDIR", "LOGDIR", "LOCAL_CONFDIR")]
    with subprocess.Popen(
        ["rspamd", "-f", "-u", "_rspamd", "-g", "_rspamd", "-c", directory / "rspamd.conf", *directory_options]
    ) as process:
        try:
            wait_for_port(11333)
            log = (directory / "rspamd" / "log").read_text()
            assert "rspamd_init_lua_filters" not in log, log  # Rspamd starts even if a module fails to load
            yield
        finally:
            process.terminate()


def build_module_configuration(**sections):
    """Return an Rspamd configuration that loads only the modules in `sections`, a mapping from name to settings."""
    paths = "".join(f'path = "$PLUGINSDIR/{name}.lua"; ' for name in sections)
    options = (
        'options { filters = ""; url_tld = "$SHAREDIR/effective_tld_names.dat"; dns { nameserver = ["127.0.0.1"]; } }'
    )
    return f"{options}\nmodules {{ {paths} }}\n" + "".join(f"{name} {{\n{text}}}\n" for name, text in sections.items())


def build_authenticating_configuration(directory, txt_records):
    """Return the documented configuration, with Rspamd's SPF, DKIM and DMARC modules and `txt_records` as its DNS.

    `txt_records` maps a name to its text, or to None if the name does not exist. The Lua rule is written to
    `directory`.
    """
    fake_records = [
        {"name": name, "type": "txt", **({"replies": [text]} if text else {"rcode": "nxdomain"})}
        for name, text in txt_records.items()
    ]
    (directory / "rspamd.local.lua").write_text(f'require "global_functions" ()\n{LOCAL_LUA}')

    enabled = "enabled = true;\n"
    modules = build_module_configuration(spf=enabled, dmarc=enabled, milter_headers=MILTER_HEADERS)
    modules = modules.replace('filters = ""', 'filters = "dkim"')
    modules = modules.replace(
        "dns {", f"dns {{ timeout = 0.1; retransmits = 1; fake_records = {json.dumps(fake_records)};"
    )
    return f'lua = "{directory}/rspamd.local.lua";\n{modules}dkim {{ {enabled} }}\n'


@contextmanager
def run_spamass_milter():
    """Run spamass-milter on port 11332 for the duration of the context. It queries port 7830 through spamc."""
    with subprocess.Popen(
        ["spamass-milter", "-p", "inet:11332@127.0.0.1", "--", "-d", "127.0.0.1", "-p", "7830"]
    ) as process:
        try:
            wait_for_port(11332)
            yield
        finally:
            process.kill()


@contextmanager
def run_postfix(directory, header_checks=""):
    """Run Postfix with the `header_checks` table and its files in `directory`, and yield its delivery directory.

    It accepts mail on port 2525, where XCLIENT sets the client's address.
    """
    for name in ("postfix", "queue", "data", "mail"):
        (directory / name).mkdir()
    nobody = pwd.getpwnam("nobody")
    shutil.chown(directory / "data", "postfix")
    shutil.chown(directory / "mail", "nobody")
    (directory / "postfix" / "master.cf").write_text(_SERVICES)
    (directory / "postfix" / "header_checks").write_text(header_checks)
    (directory / "postfix" / "main.cf").write_text(
        f"""compatibility_level = 3.6
myhostname = mx.provider.example
inet_protocols = ipv4
mydestination =
alias_maps =
queue_directory = {directory}/queue
data_directory = {directory}/data
maillog_file_prefixes = {directory}
maillog_file = {directory}/postfix.log
smtpd_peername_lookup = no
local_header_rewrite_clients =
smtpd_authorized_xclient_hosts = 127.0.0.1
header_checks = regexp:{directory}/postfix/header_checks
virtual_mailbox_domains = provider.example
virtual_mailbox_base = {directory}/mail
virtual_mailbox_maps = static:box/
virtual_uid_maps = static:{nobody.pw_uid}
virtual_gid_maps = static:{nobody.pw_gid}
{MAIN_CF}"""
    )
    postfix_command = ["postfix", "-c", directory / "postfix"]
    subprocess.run([*postfix_command, "start"], check=True)
    try:
        wait_for_port(2525)
        yield directory / "mail" / "box" / "new"
    finally:
        subprocess.run([*postfix_command, "stop"])
