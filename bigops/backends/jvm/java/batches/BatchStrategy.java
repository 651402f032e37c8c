// Gives a generated class whole batches inside Spark's query.
//
// The call stays an ordinary expression while Spark optimises, so pruning and pushdown are as
// without batches. Only then does a projection or a one-item explode that holds it become
//     project(the rest) <- MapPartitions(Batches) <- project(the kept columns and the arguments).
// A call anywhere else, and any in a Spark that this does not fit, runs row by row.

import java.util.ArrayList;
import java.util.List;
import org.apache.spark.sql.ExperimentalMethods;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.catalyst.expressions.*;
import org.apache.spark.sql.catalyst.expressions.objects.Invoke;
import org.apache.spark.sql.catalyst.plans.logical.Filter;
import org.apache.spark.sql.catalyst.plans.logical.Generate;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.catalyst.plans.logical.Project;
import org.apache.spark.sql.execution.MapPartitionsExec;
import org.apache.spark.sql.execution.PlanLater;
import org.apache.spark.sql.execution.ProjectExec;
import org.apache.spark.sql.execution.SparkPlan;
import org.apache.spark.sql.execution.SparkPlan$;
import org.apache.spark.sql.execution.SparkStrategy;
import org.apache.spark.sql.execution.columnar.InMemoryRelation;
import org.apache.spark.sql.types.*;
import org.apache.spark.unsafe.types.UTF8String;
import scala.collection.JavaConverters;

public class BatchStrategy extends SparkStrategy {
  /** It joins the session's strategies, unless one like it is there. */
  public static void join(SparkSession session) {
    ExperimentalMethods methods = session.experimental();
    synchronized (methods) {
      List all = list(methods.extraStrategies());
      for (Object strategy : all) if (strategy instanceof BatchStrategy) return;
      all.add(new BatchStrategy());
      methods.extraStrategies_$eq(seq(all));
    }
  }

  // Scala's Seq is another class in each of its versions, and a List is both.
  public scala.collection.immutable.List apply(LogicalPlan plan) {
    try {
      if (plan instanceof Project) return project(list(((Project) plan).projectList()), (LogicalPlan) ((Project) plan).child());
      if (plan instanceof Generate) return explode((Generate) plan);
      return none();
    } catch (LinkageError inAnotherSpark) {
      return none();
    }
  }

  private static scala.collection.immutable.List explode(Generate plan) {
    if (!(plan.generator() instanceof Explode)) return none();
    Object array = ((Explode) plan.generator()).child();
    if (!(array instanceof CreateArray) || children(array).size() != 1) return none();
    List wanted = list(plan.requiredChildOutput());
    wanted.add(alias((Expression) children(array).get(0), (Attribute) list(plan.generatorOutput()).get(0)));
    return project(wanted, (LogicalPlan) plan.child());
  }

  private static scala.collection.immutable.List project(List wanted, LogicalPlan child) {
    Invoke found = null;
    for (Object each : wanted) if (found == null) found = findCall(each);
    if (found == null) return none();
    final Invoke call = found;
    final Attribute result = attribute("result", call.dataType(), true);
    final java.util.LinkedHashMap read = new java.util.LinkedHashMap();
    Substitution withResult = new Substitution() {
      protected Object replace(Expression node) {
        if (node instanceof Invoke && node.semanticEquals(call)) return result;
        if (!(node instanceof Attribute)) return null;
        read.put(((Attribute) node).exprId(), node);
        return node;
      }
    };
    List rest = new ArrayList();
    for (Object each : wanted) rest.add(withResult.apply(each));

    List kept = new ArrayList(read.values()), fields = list(call.arguments());
    Expression keptStruct = struct(kept);
    fields.add(0, keptStruct);
    Expression given = struct(fields);
    Project below = new Project(one(alias(given, attribute("batch", given.dataType(), false))), child);

    StructType pair = new StructType().add("kept", keptStruct.dataType(), false).add("result", call.dataType());
    Attribute made = attribute("batch", pair, false);
    List flat = new ArrayList();
    for (int i = 0; i < kept.size(); i++) flat.add(alias(field(field(made, 0), i), (Attribute) kept.get(i)));
    flat.add(alias(field(made, 1), result));
    MapPartitionsExec batches = new MapPartitionsExec(new Batching(functionOf(call), kept.size()), made, planInput(below));
    return one(new ProjectExec(seq(rest), new ProjectExec(seq(flat), batches)));
  }

  /**
   * Adaptive execution puts a cache's finished scan back at the logical node that it is linked to.
   * `below` is in no plan, so it would scan for ever. Without that link, it takes the real node's.
   */
  private static SparkPlan planInput(Project below) {
    Object source = below;
    while (source instanceof Project || source instanceof Filter) source = children(source).get(0);
    if (!(source instanceof InMemoryRelation)) return new PlanLater(below);
    SparkPlan planned = (SparkPlan) SparkSession.active().sessionState().planner().plan(below).next();
    planned.unsetTagValue(SparkPlan$.MODULE$.LOGICAL_PLAN_TAG());
    return planned;
  }

  /** A call with batches that `node` makes for every row. */
  private static Invoke findCall(Object node) {
    if (node instanceof Invoke) {
      RowFunction function = functionOf((Invoke) node);
      return function != null && function.batchRows > 1 ? (Invoke) node : null;
    }
    boolean first = node instanceof Alias || node instanceof GetStructField || node instanceof Coalesce || node instanceof Cast;
    return first ? findCall(children(node).get(0)) : null;
  }

  private static RowFunction functionOf(Invoke call) {
    Object target = call.targetObject() instanceof Literal ? ((Literal) call.targetObject()).value() : null;
    return target instanceof RowFunction ? (RowFunction) target : null;
  }

  private static Expression struct(List values) {
    List parts = new ArrayList();
    for (int i = 0; i < values.size(); i++) {
      parts.add(new Literal(UTF8String.fromString("f" + i), DataTypes.StringType));
      parts.add(values.get(i));
    }
    return new CreateNamedStruct(seq(parts));
  }

  private static Expression field(Expression struct, int at) { return new GetStructField(struct, at, scala.Option.empty()); }

  private static Attribute attribute(String name, DataType type, boolean nullable) {
    return new AttributeReference(name, type, nullable, Metadata.empty(), NamedExpression$.MODULE$.newExprId(), none());
  }

  private static Alias alias(Expression value, Attribute like) {
    return new Alias(value, like.name(), like.exprId(), none(), scala.Option.apply(like.metadata()), none());
  }

  private static List children(Object node) { return list(((org.apache.spark.sql.catalyst.trees.TreeNode) node).children()); }
  private static List list(Object items) { return new ArrayList(JavaConverters.seqAsJavaList((scala.collection.Seq) items)); }
  private static scala.collection.immutable.List seq(List items) { return JavaConverters.asScalaBuffer(items).toList(); }
  private static scala.collection.immutable.List one(Object item) { return seq(java.util.Collections.singletonList(item)); }
  private static scala.collection.immutable.List none() { return seq(new ArrayList()); }
}
