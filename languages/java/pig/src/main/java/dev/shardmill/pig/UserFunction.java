package dev.shardmill.pig;

import java.io.IOException;
import java.util.List;
import org.apache.pig.EvalFunc;
import org.apache.pig.FuncSpec;
import org.apache.pig.backend.hadoop.executionengine.physicalLayer.PigProgressable;
import org.apache.pig.data.DataType;
import org.apache.pig.impl.PigContext;
import org.apache.pig.impl.logicalLayer.schema.Schema;
import org.apache.pig.impl.logicalLayer.schema.Schema.FieldSchema;
import org.bson.BsonDocument;

/** A function, for arguments of certain types. It is given as {@code {class, arguments, input}}. */
final class UserFunction {
    private EvalFunc<?> function;
    private final Schema input;
    private final FieldSchema output;

    UserFunction(BsonDocument call) throws IOException {
        String[] arguments = call.getArray("arguments").stream().map(it -> it.asString().getValue()).toArray(String[]::new);
        input = Schemas.fromBson(call.getArray("input"));
        function = instantiate(new FuncSpec(call.getString("class").getValue(), arguments));
        FuncSpec overload = chooseOverload(function.getArgToFuncMapping());
        if (overload != null) {
            function = instantiate(new FuncSpec(overload.getClassName(), arguments.length > 0 ? arguments : overload.getCtorArgs()));
            castInput(overload.getInputArgsSchema());
        }
        function.setUDFContextSignature(Integer.toString(call.hashCode()));
        function.setInputSchema(input);
        function.setPigLogger((source, message, kind) -> System.err.println(message));
        function.setReporter(new Progress());
        Schema declared = function.outputSchema(input);
        if (declared == null || declared.size() == 0) {
            output = new FieldSchema(null, DataType.findType(function.getReturnType()));
        } else {
            output = declared.size() == 1 ? declared.getField(0) : new FieldSchema(null, declared, DataType.TUPLE);
        }
    }

    /** The worker takes such a line as a sign of life, as it does from a streaming program. */
    private static final class Progress implements PigProgressable {
        private static final long EVERY_MILLISECONDS = 1000;
        private long reported;

        @Override
        public void progress() {
            if (System.currentTimeMillis() - reported >= EVERY_MILLISECONDS) {
                reported = System.currentTimeMillis();
                System.err.println("reporter:status:working");
            }
        }

        @Override
        public void progress(String message) {
            progress();
        }
    }

    private static EvalFunc<?> instantiate(FuncSpec spec) throws IOException {
        if (PigContext.instantiateFuncFromSpec(spec) instanceof EvalFunc<?> function) {
            return function;
        }
        throw new IOException(spec.getClassName() + " is no EvalFunc");
    }

    /** The one that needs the fewest casts. As in Pig, only a bytearray is cast, or a number to a wider one. */
    private FuncSpec chooseOverload(List<FuncSpec> overloads) throws IOException {
        if (overloads == null) {
            return null;
        }
        FuncSpec best = null;
        int leastCost = Integer.MAX_VALUE;
        for (FuncSpec overload : overloads) {
            int cost = cost(overload.getInputArgsSchema());
            if (cost < leastCost) {
                best = overload;
                leastCost = cost;
            }
        }
        if (best == null) {
            throw new IOException(function.getClass().getName() + " does not take the arguments " + input);
        }
        return best;
    }

    private int cost(Schema wanted) throws IOException {
        if (wanted.size() != input.size() && function.getSchemaType() != EvalFunc.SchemaType.VARARG) {
            return Integer.MAX_VALUE;
        }
        int cost = 0;
        for (int at = 0; at < input.size(); at++) {
            int step = cost(input.getField(at), wanted.getField(Math.min(at, wanted.size() - 1)));
            if (step < 0) {
                return Integer.MAX_VALUE;
            }
            cost += step;
        }
        return cost;
    }

    /** Negative if it cannot be cast. Pig's codes for numbers rise with their width. */
    private static int cost(FieldSchema given, FieldSchema wanted) {
        if (given.type == wanted.type) {
            return wanted.schema == null || given.schema == null || Schema.equals(given.schema, wanted.schema, false, true) ? 0 : 100;
        }
        if (given.type == DataType.BYTEARRAY) {
            return 1;
        }
        return DataType.isNumberType(given.type) && DataType.isNumberType(wanted.type) ? wanted.type - given.type : -1;
    }

    private void castInput(Schema wanted) throws IOException {
        for (int at = 0; at < input.size(); at++) {
            input.getField(at).type = wanted.getField(Math.min(at, wanted.size() - 1)).type;
        }
    }

    BsonDocument describe() {
        return new BsonDocument("input", Schemas.toBson(input)).append("output", Schemas.toBson(output));
    }

    byte[] apply(byte[] row) throws IOException {
        return Values.encode(function.exec(Values.decodeRow(row, input)));
    }
}
