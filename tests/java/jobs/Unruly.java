import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import org.apache.hadoop.io.IntWritable;
import org.apache.hadoop.mapreduce.Mapper;
import org.bson.BSONObject;

/** Emits each document's number, but does what the setting {@code fault} says at number 7. */
public class Unruly extends Mapper<Object, BSONObject, IntWritable, IntWritable> {
    @Override
    protected void map(Object id, BSONObject document, Context context) throws IOException, InterruptedException {
        int number = ((Number) document.get("n")).intValue();
        System.out.println("what job code prints must not disturb anything");
        if (number == 7 && context.getTaskAttemptID().getId() % 100 <= 1) {
            misbehave(context.getConfiguration().get("fault", ""));
        }
        context.write(new IntWritable(number), new IntWritable(1));
    }

    private static void misbehave(String fault) throws InterruptedException {
        switch (fault) {
            case "throw" -> throw new IllegalStateException("no sevens");
            case "exit" -> System.exit(0);
            case "halt" -> Runtime.getRuntime().halt(9);
            case "hang" -> Thread.sleep(Long.MAX_VALUE);
            case "hoard" -> {
                for (List<byte[]> hoard = new ArrayList<>(); ; ) {
                    hoard.add(new byte[1 << 20]);
                }
            }
            default -> {}
        }
    }
}
