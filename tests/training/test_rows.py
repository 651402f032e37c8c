import pyarrow as pa

from bigops.training.rows import gather_buckets


def test_no_arrow_batch_holds_a_whole_partition_of_blocks(spark):
    def count_cells(batches):
        for batch in batches:
            yield pa.record_batch([[len(batch) - batch.column(1).null_count]], ["cells"])

    columns = "0L AS bucket", "0L AS partition", "id AS number"
    blocks = spark.range(0, 20, 1, 1).selectExpr(*columns, "binary(space(int(4200000 + id))) block")
    counted = gather_buckets(blocks, 1).mapInArrow(count_cells, "cells long")
    counts = [row.cells for row in counted.collect()]
    assert sum(counts) == 20 and max(counts) <= 17
