import json
import os
import signal
import socket
import subprocess
import sys

import pytest
import shardmill
from conftest import eventually, running


def slow_copy(sandbox):
    return {"mongo.input.uri": f"{sandbox.mongos}/demo.lines", "mongo.input.rate": 100}


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"127.0.0.1:{listener.getsockname()[1]}"


def test_submit_watch_list_and_cancel(sandbox):
    with shardmill.Client(f"{free_address()},{sandbox.coordinator}") as client:
        job_id = client.submit(slow_copy(sandbox), id="slow")
        assert (
            next(it for it in client.watch(job_id) if it["input_documents"])["state"] == "running"
        )
        assert client.list()[-1]["job_id"] == job_id == "slow"
        assert client.cancel(job_id)["state"] == "cancelled"
        with pytest.raises(shardmill.JobFailed, match="was cancelled"):
            client.wait(job_id)
        printed = subprocess.check_output(
            ["shardmill", "status", job_id, "--json", "--coordinator", sandbox.coordinator]
        )
        assert client.status(job_id) == json.loads(printed)
        with pytest.raises(shardmill.Error, match="there is no job"):
            client.status("absent")


def test_results_and_the_progress_bar(sandbox, capsys):
    with shardmill.Client(sandbox.coordinator) as client:
        job_id = client.submit(
            {"mongo.input.uri": f"{sandbox.mongos}/demo.yields", "mongo.input.rate": 5000}
        )
        client.wait(job_id, progress=True)
        assert sorted(client.results(job_id), key=lambda day: day["_id"]) == list(
            sandbox.client.demo.yields.find().sort("_id")
        )
    assert "map:" in capsys.readouterr().err


def test_ctrl_c_cancels_the_job(sandbox):
    settings = slow_copy(sandbox) | {"mapreduce.job.name": "interrupted"}
    # A process that a shell started in the background would ignore the signal.
    program = f"""
import shardmill, signal
signal.signal(signal.SIGINT, signal.default_int_handler)
shardmill.run(settings={settings!r}, coordinator={sandbox.coordinator!r})
"""
    with (
        shardmill.Client(sandbox.coordinator) as client,
        subprocess.Popen([sys.executable, "-c", program]) as script,
    ):
        [job] = eventually(
            "the job",
            lambda: [it for it in client.list() if it.get("name") and it["input_documents"]],
        )
        script.send_signal(signal.SIGINT)
        script.wait(60)
        assert client.status(job["job_id"])["state"] == "cancelled"


def test_a_token_and_tls(tmp_path):
    def certify(name, *more):
        command = f"openssl req -x509 -config /dev/null -newkey rsa:2048 -nodes -subj /CN={name} -keyout {name}.key"
        subprocess.run(
            [*command.split(), "-out", f"{name}.crt", *more],
            cwd=tmp_path,
            check=True,
            capture_output=True,
        )

    certify("ca", "-addext", "basicConstraints=critical,CA:TRUE")
    certify("mill", "-CA", "ca.crt", "-CAkey", "ca.key", "-addext", "subjectAltName=DNS:mill")
    address = free_address()
    files = {
        "tls_ca": tmp_path / "ca.crt",
        "tls_cert": tmp_path / "mill.crt",
        "tls_key": tmp_path / "mill.key",
    }
    flags = [f"--{name.replace('_', '-')}={path}" for name, path in files.items()]
    command = ["shardmill", "coordinator", "--listen", address, "--tls-require-client-cert", *flags]
    with running(
        *command, env=os.environ | {"SHARDMILL_TOKEN": "right"}, stderr=subprocess.PIPE
    ) as coordinator:
        assert "listening" in coordinator.stderr.readline()
        assert shardmill.Client(address, token="right", tls_name="mill", **files).list() == []
        with pytest.raises(shardmill.SettingsError, match="token"):
            shardmill.Client(address, token="wrong", tls_name="mill", **files).list()
        for lacking in [{}, files, {"tls_ca": files["tls_ca"], "tls_name": "mill"}]:
            with pytest.raises(shardmill.Unavailable):
                shardmill.Client(address, token="right", **lacking).list()
