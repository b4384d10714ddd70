"""Chooses the kind of locker that a configuration asks for."""

from batonmq.config.schema import Config
from batonmq.config.store_urls import is_database_url, is_etcd_url
from batonmq.ha.file_locker import FileLocker
from batonmq.ha.locker import Holder, Locker


def lock_kind(config: Config) -> str:
    if config.replication and not config.ha.lock:
        return "peer"
    url = config.ha.lock or config.store.url
    return "etcd" if is_etcd_url(url) else "database" if is_database_url(url) else "file"


def make_locker(config: Config, holder: Holder) -> Locker:
    url, lease = config.ha.lock or config.store.url, float(config.ha.lease)
    match lock_kind(config):
        case "etcd":
            from batonmq.ha.etcd_locker import EtcdLocker

            return EtcdLocker(url, holder, lease)
        case "database":
            from batonmq.ha.sql_locker import SqlLocker

            return SqlLocker(url, holder, lease)
    return FileLocker(url, holder, lease)
