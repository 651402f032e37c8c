// The installer as a data source, since reading one is how a Spark Connect client runs code on the driver.

import java.util.ArrayList;
import java.util.List;
import org.apache.spark.sql.SQLContext;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.sources.BaseRelation;
import org.apache.spark.sql.sources.RelationProvider;
import org.apache.spark.sql.types.StructType;

public class RemoteInstaller extends Installer implements RelationProvider {
  /** The options are `target`, and the arguments under their positions. */
  public BaseRelation createRelation(final SQLContext context, scala.collection.immutable.Map options) {
    scala.Function1 option = (scala.Function1) options;
    List given = new ArrayList();
    for (int i = 0; i < Integer.parseInt((String) option.apply("count")); i++) given.add(option.apply("a" + i));
    try {
      call(context.sparkSession(), (String) option.apply("target"), given);
    } catch (RuntimeException error) {
      throw error;
    } catch (Throwable error) {  // Spark would take a LinkageError for a fatal one.
      throw new IllegalStateException(error.toString(), error);
    }
    return new BaseRelation() {
      public SQLContext sqlContext() { return context; }
      public StructType schema() { return new StructType(); }
    };
  }

  /** Unlike ADD JAR, an artifact goes on to the session's streams and clones. */
  protected void sendJar(SparkSession session, String uri) throws Exception {
    if (session.sparkContext().getConf().getBoolean("spark.executor.userClassPathFirst", false)) {
      throw new IllegalStateException("spark.executor.userClassPathFirst would give the session a second copy of each class");
    }
    session.addArtifact(new java.net.URI(uri));
  }
}
