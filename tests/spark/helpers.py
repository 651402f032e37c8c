from contextlib import contextmanager

ENGINES = ["catalyst", "jvm", "arrow", "pandas"]
PYTHON_ENGINES = ["arrow", "pandas"]


@contextmanager
def configured(spark, settings):
    before = {key: spark.conf.get(key) for key in settings}
    for key, value in settings.items():
        spark.conf.set(key, value)
    try:
        yield
    finally:
        for key, value in before.items():
            spark.conf.set(key, value)


def frame(spark, schema, *columns, partitions=1):
    """The columns beside a row number `i`, in a plan that Spark cannot fold away."""
    rows = [(i, *cells) for i, cells in enumerate(zip(*columns, strict=True))]
    parts = spark.sparkContext.parallelize(rows, partitions)
    return spark.createDataFrame(parts, f"i int, {schema}").localCheckpoint()


def cells(df, *names):
    """Each named column as a list, in the order of `i`."""
    rows = sorted(df.collect(), key=lambda row: row["i"])
    found = [[row[name] for row in rows] for name in names]
    return found[0] if len(names) == 1 else found


@contextmanager
def counted_jobs(spark):
    """Yields a list that holds, afterwards, the ids of the jobs started inside."""
    context, jobs = spark.sparkContext, []
    context.setJobGroup(
        group := f"counted-{id(jobs)}-{context._jsc.sc().dagScheduler().numTotalJobs()}", ""
    )
    try:
        yield jobs
    finally:
        context._jsc.clearJobGroup()
        context._jsc.sc().listenerBus().waitUntilEmpty()
        jobs += context.statusTracker().getJobIdsForGroup(group)


def physical_plan(df):
    return df._jdf.queryExecution().executedPlan().toString()
