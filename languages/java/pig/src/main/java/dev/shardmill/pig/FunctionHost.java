package dev.shardmill.pig;

import dev.shardmill.hadoop.Channel;
import dev.shardmill.hadoop.Jars;
import dev.shardmill.hadoop.task.Failures;
import java.io.IOException;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.HashSet;
import java.util.Map;
import java.util.Set;
import org.apache.hadoop.conf.Configuration;
import org.apache.pig.impl.PigContext;
import org.apache.pig.impl.util.UDFContext;
import org.bson.BsonArray;
import org.bson.BsonBinary;
import org.bson.BsonBoolean;
import org.bson.BsonDocument;
import org.bson.BsonString;
import org.bson.BsonValue;

/**
 * Answers for a script's functions. {@code {describe, jars}} asks what a call takes and gives, and
 * {@code {call, row}} makes it. Each names the call as JSON, which {@link UserFunction} reads.
 * A task's first call also has {@code jars} and {@code settings}.
 */
public final class FunctionHost {
    private final Jars jars = new Jars();
    private final Set<String> loadedJars = new HashSet<>();
    private final Map<String, UserFunction> functions = new HashMap<>();

    private FunctionHost() {}

    public static void main(String[] arguments) throws IOException {
        Channel channel = Channel.overStandardStreams();
        UDFContext.getUDFContext().addJobConf(new Configuration());
        UDFContext.getUDFContext().setClientSystemProps(System.getProperties());
        FunctionHost host = new FunctionHost();
        for (BsonDocument request; (request = channel.receive()) != null; ) {
            channel.send(host.answer(request));
        }
        Runtime.getRuntime().halt(0);
    }

    private BsonDocument answer(BsonDocument request) {
        try {
            if (request.get("jars") instanceof BsonArray paths) {
                load(paths);
            }
            if (request.get("settings") instanceof BsonDocument settings) {
                Configuration job = new Configuration();
                settings.forEach((name, value) -> job.set(name, value.asString().getValue()));
                UDFContext.getUDFContext().addJobConf(job);
            }
            if (request.get("describe") instanceof BsonString call) {
                return new UserFunction(BsonDocument.parse(call.getValue())).describe();
            }
            String call = request.getString("call").getValue();
            if (!functions.containsKey(call)) {
                functions.put(call, new UserFunction(BsonDocument.parse(call)));
            }
            return new BsonDocument("value", new BsonBinary(functions.get(call).apply(request.getBinary("row").getData())));
        } catch (Throwable thrown) {
            return new BsonDocument("failure", new BsonString(Failures.describe(thrown, "")))
                    .append("is_out_of_memory", BsonBoolean.valueOf(Failures.isOutOfMemory(thrown)));
        }
    }

    private void load(BsonArray paths) throws IOException {
        int before = loadedJars.size();
        for (BsonValue jar : paths) {
            if (loadedJars.add(jar.asString().getValue())) {
                jars.add(Path.of(jar.asString().getValue()));
            }
        }
        if (loadedJars.size() > before) {
            ClassLoader classes = jars.newLoader();
            Thread.currentThread().setContextClassLoader(classes);
            PigContext.setClassLoader(classes);
        }
    }
}
