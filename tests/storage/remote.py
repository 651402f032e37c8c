"""A file system that only Spark reaches: Hadoop's viewfs, mounted on a folder of the test's."""

import uuid


def mounted(spark, folder):
    """The URI of `folder`."""
    folder.mkdir(exist_ok=True)
    name = f"store{uuid.uuid4().hex}"
    settings = spark.sparkContext._jsc.hadoopConfiguration()
    settings.set(f"fs.viewfs.mounttable.{name}.link./data", folder.as_uri())
    return f"viewfs://{name}/data"
