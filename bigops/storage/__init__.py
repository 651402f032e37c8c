"""Files on the driver's disk, or at any URI that the running Spark session reaches."""

from bigops.storage.files import exists, fetched, is_folder, is_remote, joined, replacing

__all__ = ["exists", "fetched", "is_folder", "is_remote", "joined", "replacing"]
