// The same for a Spark Connect client, which sends the body as its protocol's message, in Base64.

import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.connect.planner.SparkConnectPlanner;
import org.apache.spark.sql.connect.service.SessionHolder;

public class RemoteSqlAlias {
  public static void register(SparkSession session, String name, String count, String wrongCount, String body) throws Exception {
    SessionHolder holder = new SessionHolder("", "", (org.apache.spark.sql.classic.SparkSession) session);
    byte[] message = java.util.Base64.getDecoder().decode(body);
    SqlAlias.register(session, name, count, wrongCount, new SparkConnectPlanner(holder, scala.Option.empty())
        .transformExpression(org.apache.spark.connect.proto.Expression.parseFrom(message)));
  }
}
