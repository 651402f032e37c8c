// Makes a Spark Connect server refuse what managed platforms refuse. The user's name lists what.

import org.apache.spark.connect.proto.*;
import org.sparkproject.connect.grpc.*;

public class Restrictions implements ServerInterceptor {
  // What PySpark's client reads for itself.
  static final String READABLE = "(pyspark|spark\\.(python|connect|sql\\.(session|execution|pyspark|timestampType|repl)))\\b.*";

  public ServerCall.Listener interceptCall(final ServerCall call, Metadata headers, ServerCallHandler next) {
    return new ForwardingServerCallListener.SimpleForwardingServerCallListener(next.startCall(call, headers)) {
      boolean refused;

      public void onMessage(Object message) {
        if (refused) return;
        String reason = Restrictions.findReason(message);
        refused = reason != null;
        if (refused) call.close(Status.PERMISSION_DENIED.withDescription(reason), new Metadata());
        else super.onMessage(message instanceof AddArtifactsRequest ? (Object) Restrictions.hide((AddArtifactsRequest) message) : message);
      }

      public void onHalfClose() { if (!refused) super.onHalfClose(); }
    };
  }

  static String findReason(Object message) {
    if (message instanceof ConfigRequest) {
      ConfigRequest request = (ConfigRequest) message;
      if (!request.getUserContext().getUserId().contains("no_settings")) return null;
      java.util.List keys = new java.util.ArrayList(request.getOperation().getGet().getKeysList());
      for (Object pair : request.getOperation().getGetWithDefault().getPairsList()) keys.add(((KeyValue) pair).getKey());
      for (Object key : keys) if (!((String) key).matches(READABLE)) return key + " is not available";
    } else if (message instanceof AnalyzePlanRequest) {
      AnalyzePlanRequest request = (AnalyzePlanRequest) message;
      boolean caches = request.hasPersist() || request.hasUnpersist() || request.hasGetStorageLevel();
      if (caches && request.getUserContext().getUserId().contains("no_persist")) return "PERSIST is not supported";
    } else if (message instanceof AddArtifactsRequest) {
      AddArtifactsRequest request = (AddArtifactsRequest) message;
      String user = request.getUserContext().getUserId();
      String name = request.hasBatch() ? request.getBatch().getArtifacts(0).getName() : request.getBeginChunk().getName();
      if (user.contains("no_jars") && name.startsWith("jars/")) return "jars are not supported";
      if (user.contains("no_artifacts") && !name.startsWith("cache/") && !name.isEmpty()) return "artifacts are not supported";
    }
    return null;
  }

  /** Spark stores an artifact under an unknown folder, and gives it to nobody. */
  static AddArtifactsRequest hide(AddArtifactsRequest request) {
    if (!request.getUserContext().getUserId().contains("unseen")) return request;
    AddArtifactsRequest.Builder hidden = request.toBuilder();
    if (request.hasBeginChunk()) hidden.getBeginChunkBuilder().setName("hidden/" + request.getBeginChunk().getName());
    for (int i = 0; i < request.getBatch().getArtifactsCount(); i++) {
      hidden.getBatchBuilder().getArtifactsBuilder(i).setName("hidden/" + request.getBatch().getArtifacts(i).getName());
    }
    return hidden.build();
  }
}
