import com.mongodb.hadoop.BSONFileInputFormat;
import com.mongodb.hadoop.MongoOutputFormat;
import com.mongodb.hadoop.io.BSONWritable;
import com.mongodb.hadoop.io.MongoUpdateWritable;
import com.mongodb.hadoop.mapred.BSONFileOutputFormat;
import com.mongodb.hadoop.mapred.MongoInputFormat;
import com.mongodb.hadoop.util.MongoConfigUtil;
import java.io.IOException;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.io.LongWritable;
import org.apache.hadoop.io.NullWritable;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.mapred.FileOutputFormat;
import org.apache.hadoop.mapred.JobClient;
import org.apache.hadoop.mapred.JobConf;
import org.apache.hadoop.mapred.MapReduceBase;
import org.apache.hadoop.mapred.Mapper;
import org.apache.hadoop.mapred.OutputCollector;
import org.apache.hadoop.mapred.Reporter;
import org.apache.hadoop.mapred.lib.LongSumReducer;
import org.apache.hadoop.mapreduce.Job;
import org.apache.hadoop.mapreduce.lib.input.FileInputFormat;
import org.bson.BSONObject;
import org.bson.BasicBSONObject;

/** Counts a collection's words into BSON files, and then adds those counts to another collection. */
public class OldApi {
    public static class Words extends MapReduceBase implements Mapper<Object, BSONWritable, Text, LongWritable> {
        @Override
        public void map(Object id, BSONWritable line, OutputCollector<Text, LongWritable> out, Reporter reporter) throws IOException {
            for (String word : line.getDoc().get("x").toString().split(" ")) {
                out.collect(new Text(word), new LongWritable(1));
            }
        }
    }

    public static class Add extends org.apache.hadoop.mapreduce.Mapper<Object, BSONObject, NullWritable, MongoUpdateWritable> {
        @Override
        protected void map(Object id, BSONObject count, Context context) throws IOException, InterruptedException {
            BasicBSONObject query = new BasicBSONObject("_id", count.get("_id"));
            BasicBSONObject update = new BasicBSONObject("$inc", new BasicBSONObject("n", count.get("value")));
            context.write(NullWritable.get(), new MongoUpdateWritable(query, update, true, false, false));
        }
    }

    public static void main(String[] places) throws Exception {
        JobConf count = new JobConf(OldApi.class);
        count.setInputFormat(MongoInputFormat.class);
        MongoConfigUtil.setInputURI(count, places[0]);
        count.setMapperClass(Words.class);
        count.setCombinerClass(LongSumReducer.class);
        count.setReducerClass(LongSumReducer.class);
        count.setOutputKeyClass(Text.class);
        count.setOutputValueClass(LongWritable.class);
        count.setOutputFormat(BSONFileOutputFormat.class);
        FileOutputFormat.setOutputPath(count, new Path(places[1]));
        JobClient.runJob(count);

        // mongo-hadoop's own reader of BSON files for the old API does not link with Hadoop 3.
        Job add = Job.getInstance();
        add.setInputFormatClass(BSONFileInputFormat.class);
        FileInputFormat.addInputPath(add, new Path(places[1]));
        add.setMapperClass(Add.class);
        add.setNumReduceTasks(0);
        add.setOutputFormatClass(MongoOutputFormat.class);
        MongoConfigUtil.setOutputURI(add.getConfiguration(), places[2]);
        System.exit(add.waitForCompletion(false) ? 0 : 1);
    }
}
