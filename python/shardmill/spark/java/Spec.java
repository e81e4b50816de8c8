package shardmill.spark;

import com.fasterxml.jackson.databind.node.ObjectNode;
import com.fasterxml.jackson.databind.util.RawValue;
import java.io.Serializable;
import java.util.HashMap;
import org.apache.spark.sql.types.StructType;

/** What every step is told about its table. */
record Spec(HashMap<String, String> settings, StructType schema) implements Serializable {
  ObjectNode request(String step) {
    ObjectNode request = Step.JSON.createObjectNode().put("step", step).putRawValue("schema", new RawValue(schema.json()));
    settings.forEach(request.putObject("settings")::put);
    return request;
  }

  /** The settings may hold a password. */
  @Override
  public String toString() {
    return "shardmill";
  }
}
