import operator

import pytest
from pyspark.sql import functions as F

import bigops as bo
from bigops.core.aggregator import Merging
from bigops.spark.reduce.fold import BRANCHES, fold
from tests.spark.helpers import configured


def listed(df, tree=False):
    """The ids, in the order in which the states merged."""

    def read(batches):
        return (batch["id"].to_pylist() for batch in batches)

    return fold(df, Merging(operator.add), read, tree=tree)


def test_states_merge_in_the_order_of_their_partitions_and_some_may_be_empty(spark):
    assert listed(spark.range(0, 3, numPartitions=5)) == [0, 1, 2]
    assert listed(spark.range(0, 3, numPartitions=1)) == [0, 1, 2]
    assert listed(spark.range(3).where(F.lit(False))) is None


def test_a_tree_merge_has_a_fixed_order(spark):
    count = BRANCHES + 2
    expected = sorted(range(count), key=lambda i: i % BRANCHES)
    assert listed(spark.range(0, count, numPartitions=count), tree=True) == expected


@pytest.mark.parametrize("adaptive", [True, False])
def test_the_partitions_are_counted_after_a_shuffle(spark, adaptive):
    settings = {"spark.sql.adaptive.enabled": adaptive, "spark.sql.shuffle.partitions": 3}
    with configured(spark, settings):
        df = spark.range(40).select((F.col("id") % 7).alias("id")).distinct()
        assert sorted(listed(df)) == list(range(7))


@pytest.mark.parametrize("tree", [False, True])
def test_a_pass_that_lacks_its_last_partition_fails(spark, monkeypatch, tree):
    df = spark.range(0, 6, numPartitions=3)
    mapped = type(df).mapInArrow

    def losing(self, *args):
        return mapped(self, *args).where("place != 2")

    monkeypatch.setattr(type(df), "mapInArrow", losing)
    with pytest.raises(bo.BigOpsError, match="2 of 3 partitions"):
        listed(df, tree)
