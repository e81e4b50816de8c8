import com.mongodb.hadoop.MongoConfig;
import com.mongodb.hadoop.MongoInputFormat;
import com.mongodb.hadoop.MongoOutputFormat;
import com.mongodb.hadoop.io.BSONWritable;
import com.mongodb.hadoop.util.MongoTool;
import java.io.IOException;
import java.time.ZoneOffset;
import java.util.Date;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.io.DoubleWritable;
import org.apache.hadoop.io.IntWritable;
import org.apache.hadoop.mapreduce.Mapper;
import org.apache.hadoop.mapreduce.Reducer;
import org.apache.hadoop.util.ToolRunner;
import org.bson.BSONObject;
import org.bson.BasicBSONObject;

/**
 * The mean ten-year Treasury yield of each year, written for mongo-hadoop. Give the collections
 * with {@code -D mongo.input.uri=… -D mongo.output.uri=…}.
 */
public class Treasury extends MongoTool {
    public static class ByYear extends Mapper<Object, BSONObject, IntWritable, DoubleWritable> {
        @Override
        protected void map(Object id, BSONObject day, Context context) throws IOException, InterruptedException {
            int year = ((Date) id).toInstant().atZone(ZoneOffset.UTC).getYear();
            double rate = ((Number) day.get("bc10Year")).doubleValue();
            context.write(new IntWritable(year), new DoubleWritable(rate));
        }
    }

    public static class Mean extends Reducer<IntWritable, DoubleWritable, IntWritable, BSONWritable> {
        @Override
        protected void reduce(IntWritable year, Iterable<DoubleWritable> rates, Context context)
                throws IOException, InterruptedException {
            int days = 0;
            double total = 0;
            for (DoubleWritable rate : rates) {
                days++;
                total += rate.get();
            }
            context.write(year, new BSONWritable(new BasicBSONObject("days", days).append("mean", total / days)));
        }
    }

    public static void main(String[] arguments) throws Exception {
        Configuration configuration = new Configuration();
        MongoConfig job = new MongoConfig(configuration);
        job.setInputFormat(MongoInputFormat.class);
        job.setMapper(ByYear.class);
        job.setMapperOutputKey(IntWritable.class);
        job.setMapperOutputValue(DoubleWritable.class);
        job.setReducer(Mean.class);
        job.setOutputKey(IntWritable.class);
        job.setOutputValue(BSONWritable.class);
        job.setOutputFormat(MongoOutputFormat.class);
        System.exit(ToolRunner.run(configuration, new Treasury(), arguments));
    }
}
