"""MIT's Kerberos KDC for the test cluster, with a key for the daemons and a ticket for the user."""

import os
import secrets
import shutil
import subprocess

from configuration import DAEMON_USER, REALM


def start_kdc(hadoop_home):
    """Start a KDC with its files in `hadoop_home`, and put the user's ticket cache in the environment.

    Return the environment variables that authenticate as the HDFS superuser.
    """
    directory, config_path = hadoop_home / "kdc", hadoop_home / "conf" / "krb5.conf"
    directory.mkdir(mode=0o700)
    config_path.write_text(
        f"""[libdefaults]
default_realm = {REALM}
udp_preference_limit = 1
rdns = false
[realms]
{REALM} = {{
  kdc = 127.0.0.1:88
  database_name = {directory}/principals
  key_stash_file = {directory}/stash
}}
"""
    )
    os.environ.update(
        KRB5_CONFIG=str(config_path), KRB5_KDC_PROFILE=str(config_path), KRB5CCNAME=f"FILE:{directory}/tickets"
    )
    with (hadoop_home / "conf" / "java-options").open("a") as options:
        options.write(f" -Djava.security.krb5.conf={config_path}")

    def run_command(*command):
        subprocess.run(command, check=True, capture_output=True)

    run_command("kdb5_util", "create", "-s", "-P", secrets.token_hex())
    keytabs = {
        f"{DAEMON_USER}/localhost": hadoop_home / "conf" / "service.keytab",
        "HTTP/localhost": hadoop_home / "conf" / "service.keytab",
        "root": directory / "user.keytab",
    }
    for principal, keytab in keytabs.items():
        run_command("kadmin.local", "-q", f"addprinc -randkey {principal}")
        run_command("kadmin.local", "-q", f"ktadd -k {keytab} {principal}")
    shutil.chown(hadoop_home / "conf" / "service.keytab", DAEMON_USER)
    run_command("krb5kdc")
    run_command("kinit", "-kt", directory / "user.keytab", "root")
    run_command(
        "kinit", "-kt", hadoop_home / "conf" / "service.keytab", "-c", directory / "admin", f"{DAEMON_USER}/localhost"
    )
    return {"KRB5CCNAME": f"FILE:{directory}/admin"}
