// Makes `name(a, b)` in SQL stand for `body`, with `a` and `b` in place of its columns c0 and c1.

import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.catalyst.analysis.UnresolvedAttribute;
import org.apache.spark.sql.catalyst.expressions.Expression;
import scala.collection.JavaConverters;

public class SqlAlias extends scala.runtime.AbstractFunction1 {
  private Expression body;
  private int count;
  private String wrongCount;

  public static void register(SparkSession session, String name, String count, String wrongCount, Expression body) {
    SqlAlias made = new SqlAlias();
    made.body = body;
    made.count = Integer.parseInt(count);
    made.wrongCount = wrongCount;
    session.sessionState().functionRegistry().createOrReplaceTempFunction(name, made, "java_udf");
  }

  public Object apply(Object given) {
    final java.util.List arguments = JavaConverters.seqAsJavaList((scala.collection.Seq) given);
    if (arguments.size() != count) throw new GraphError(wrongCount.replace("{}", "" + arguments.size()));
    return new Substitution() {
      protected Object replace(Expression node) {
        if (!(node instanceof UnresolvedAttribute)) return null;
        return arguments.get(Integer.parseInt(((UnresolvedAttribute) node).name().substring(1)));
      }
    }.apply(body);
  }
}
