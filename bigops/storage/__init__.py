"""Files on the driver's disk, or at any URI that the running Spark session reaches."""

from bigops.storage.files import exists, fetch_local, is_folder, is_remote, join_path, replace_file

__all__ = ["exists", "fetch_local", "is_folder", "is_remote", "join_path", "replace_file"]
