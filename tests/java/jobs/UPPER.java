import org.apache.pig.EvalFunc;
import org.apache.pig.data.Tuple;

/** It has the name of one of Pig's built-in functions. */
public class UPPER extends EvalFunc<String> {
    @Override
    public String exec(Tuple arguments) {
        return "the jar's own";
    }
}
