"""A PyMongo collection as a URI."""

from typing import Any
from urllib.parse import parse_qsl, quote, urlencode

from pymongo.collection import Collection

from ._errors import SettingsError

# Those of a client's arguments that say where its server is, and how to get in.
CARRIED = ("auth", "tls", "ssl", "replicaset", "directconnection", "loadbalanced", "srvservicename")
WITH_PASSWORD = ("DEFAULT", "SCRAM-SHA-1", "SCRAM-SHA-256")


def uri_of(collection: Collection[Any]) -> str:
    """With the address, login and options that its client was given."""
    client = collection.database.client
    # PyMongo has no public way to ask, and has renamed this once.
    given = vars(client).get("_init_kwargs") or vars(client).get("_MongoClient__init_kwargs")
    if not given:
        raise SettingsError("this PyMongo does not tell how it has connected; give a URI instead")
    arguments = {name.lower(): value for name, value in given.items() if value is not None}
    hosts = arguments.get("host", "localhost")
    address = hosts if isinstance(hosts, str) else ",".join(hosts)
    scheme, _, rest = address.rpartition("://")
    rest, _, query = rest.partition("?")
    rest, _, default_database = rest.partition("/")
    login, _, hosts = rest.rpartition("@")
    if "port" in arguments:
        hosts = ",".join(_with_port(host, arguments["port"]) for host in hosts.split(","))
    if "username" in arguments:
        parts = [arguments[name] for name in ("username", "password") if name in arguments]
        login = ":".join(quote(part, safe="") for part in parts)

    options = {name.lower(): value for name, value in parse_qsl(query.replace(";", "&"))}
    options |= {name: spelt(it) for name, it in arguments.items() if name.startswith(CARRIED)}
    # The path is about to name the collection, and so would choose another database to log in to.
    if login and options.get("authmechanism", "DEFAULT") in WITH_PASSWORD:
        options.setdefault("authsource", default_database or "admin")
    if collection.read_preference.mode or "readpreference" in options:
        options["readpreference"] = collection.read_preference.mongos_mode
    uri = f"{scheme or 'mongodb'}://{login and login + '@'}{hosts}/{quote(collection.full_name, safe='')}"
    return f"{uri}?{urlencode(options, safe='/:,$', quote_via=quote)}" if options else uri


def _with_port(host: str, port: int) -> str:
    return host if ":" in host.rpartition("]")[2] else f"{host}:{port}"


def spelt(value: Any) -> str:
    """A plain value as a URI or a setting has it."""
    return str(value).lower() if isinstance(value, bool) else str(value)
