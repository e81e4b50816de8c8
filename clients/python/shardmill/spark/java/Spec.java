package shardmill.spark;

import com.fasterxml.jackson.databind.node.ObjectNode;
import com.fasterxml.jackson.databind.util.RawValue;
import java.io.Serializable;
import java.util.HashMap;
import java.util.Locale;
import java.util.Map;
import org.apache.spark.sql.types.StructType;

/** What every step is told about its table. */
record Spec(HashMap<String, String> settings, StructType schema) implements Serializable {
  static Spec of(Map<String, String> options, StructType schema) {
    return new Spec(new HashMap<>(), schema).with(options);
  }

  Spec with(Map<String, String> options) {
    HashMap<String, String> all = new HashMap<>(settings);
    options.forEach((name, value) -> all.put(name.toLowerCase(Locale.ROOT).replaceFirst("^option\\.", ""), value));
    return new Spec(all, schema);
  }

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
