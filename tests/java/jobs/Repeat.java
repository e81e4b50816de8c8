import java.io.IOException;
import org.apache.pig.EvalFunc;
import org.apache.pig.data.Tuple;
import org.apache.pig.impl.util.UDFContext;

/** A function for Pig, whose constructor says how often to repeat a text. */
public class Repeat extends EvalFunc<String> {
    private final int times;

    public Repeat(String times) {
        this.times = Integer.parseInt(times);
    }

    @Override
    public String exec(Tuple arguments) throws IOException {
        reporter.progress();
        return arguments.get(0) == null ? null : ((String) arguments.get(0)).repeat(times);
    }

    /** Gives the value of a setting. */
    public static class Setting extends EvalFunc<String> {
        @Override
        public String exec(Tuple arguments) throws IOException {
            return UDFContext.getUDFContext().getJobConf().get((String) arguments.get(0));
        }
    }
}
