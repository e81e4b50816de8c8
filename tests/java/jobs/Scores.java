import java.io.DataInput;
import java.io.DataOutput;
import java.io.IOException;
import java.nio.file.Files;
import java.util.List;
import org.apache.hadoop.conf.Configured;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.io.IntWritable;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.io.WritableComparable;
import org.apache.hadoop.io.WritableComparator;
import org.apache.hadoop.mapreduce.Job;
import org.apache.hadoop.mapreduce.Mapper;
import org.apache.hadoop.mapreduce.Partitioner;
import org.apache.hadoop.mapreduce.Reducer;
import org.apache.hadoop.mapreduce.TaskCounter;
import org.apache.hadoop.mapreduce.lib.input.FileInputFormat;
import org.apache.hadoop.mapreduce.lib.input.SequenceFileInputFormat;
import org.apache.hadoop.mapreduce.lib.map.InverseMapper;
import org.apache.hadoop.mapreduce.lib.output.FileOutputFormat;
import org.apache.hadoop.mapreduce.lib.output.SequenceFileOutputFormat;
import org.apache.hadoop.util.Tool;
import org.apache.hadoop.util.ToolRunner;

/** A secondary sort of lines such as "word 12" into sequence files, and then a job with no reducer. */
public class Scores extends Configured implements Tool {
    enum Lines { BANNED }

    public static class Score implements WritableComparable<Score> {
        String stem;
        int points;

        @Override
        public void write(DataOutput out) throws IOException {
            out.writeUTF(stem);
            out.writeInt(points);
        }

        @Override
        public void readFields(DataInput in) throws IOException {
            stem = in.readUTF();
            points = in.readInt();
        }

        @Override
        public int compareTo(Score other) {
            throw new UnsupportedOperationException("the job has comparators");
        }
    }

    /** Stems in another letter case are one group, though their bytes differ. */
    public static class SameStem extends WritableComparator {
        public SameStem() {
            super(Score.class, true);
        }

        @Override
        @SuppressWarnings("rawtypes")
        public int compare(WritableComparable a, WritableComparable b) {
            return ((Score) b).stem.compareToIgnoreCase(((Score) a).stem);
        }
    }

    public static class BestFirst extends SameStem {
        @Override
        @SuppressWarnings("rawtypes")
        public int compare(WritableComparable a, WritableComparable b) {
            int byStem = super.compare(a, b);
            return byStem != 0 ? byStem : Integer.compare(((Score) b).points, ((Score) a).points);
        }
    }

    public static class ByLength extends Partitioner<Score, IntWritable> {
        @Override
        public int getPartition(Score score, IntWritable points, int partitions) {
            return score.stem.length() % partitions;
        }
    }

    public static class Parse extends Mapper<Object, Text, Score, IntWritable> {
        private final Score score = new Score();
        private List<String> banned;

        @Override
        protected void setup(Context context) throws IOException {
            banned = Files.readAllLines(java.nio.file.Path.of("banned"));
        }

        @Override
        protected void map(Object offset, Text line, Context context) throws IOException, InterruptedException {
            String[] fields = line.toString().split(" ");
            if (banned.contains(fields[0])) {
                context.getCounter(Lines.BANNED).increment(1);
                return;
            }
            score.stem = Stemmer.stem(fields[0]);
            score.points = Integer.parseInt(fields[1]);
            context.write(score, new IntWritable(score.points));
        }
    }

    public static class Best extends Reducer<Score, IntWritable, Text, Text> {
        private int groups;

        @Override
        protected void reduce(Score score, Iterable<IntWritable> all, Context context) throws IOException, InterruptedException {
            StringBuilder best = new StringBuilder();
            int count = 0;
            for (IntWritable points : all) {
                if (count++ < context.getConfiguration().getInt("scores.kept", 0)) {
                    best.append(points).append(' ');
                }
            }
            groups++;
            context.write(new Text(score.stem.toLowerCase()), new Text(best + "of " + count));
        }

        @Override
        protected void cleanup(Context context) throws IOException, InterruptedException {
            context.write(new Text("groups"), new Text(Integer.toString(groups)));
        }
    }

    @Override
    public int run(String[] folders) throws Exception {
        Job sort = Job.getInstance(getConf());
        sort.setJarByClass(Scores.class);
        sort.setMapperClass(Parse.class);
        sort.setMapOutputKeyClass(Score.class);
        sort.setMapOutputValueClass(IntWritable.class);
        sort.setPartitionerClass(ByLength.class);
        sort.setSortComparatorClass(BestFirst.class);
        sort.setGroupingComparatorClass(SameStem.class);
        sort.setReducerClass(Best.class);
        sort.setNumReduceTasks(3);
        sort.setOutputKeyClass(Text.class);
        sort.setOutputValueClass(Text.class);
        sort.setOutputFormatClass(SequenceFileOutputFormat.class);
        FileInputFormat.addInputPath(sort, new Path(folders[0]));
        FileOutputFormat.setOutputPath(sort, new Path(folders[1], "sorted"));
        if (!sort.waitForCompletion(false)) {
            return 1;
        }
        for (Enum<?> name : List.of(Lines.BANNED, TaskCounter.MAP_INPUT_RECORDS, TaskCounter.REDUCE_INPUT_GROUPS)) {
            System.out.println(name + "=" + sort.getCounters().findCounter(name).getValue());
        }

        Job swap = Job.getInstance(getConf());
        swap.setInputFormatClass(SequenceFileInputFormat.class);
        swap.setMapperClass(InverseMapper.class);
        swap.setNumReduceTasks(0);
        FileInputFormat.addInputPath(swap, new Path(folders[1], "sorted"));
        FileOutputFormat.setOutputPath(swap, new Path(folders[1], "swapped"));
        return swap.waitForCompletion(false) ? 0 : 1;
    }

    public static void main(String[] arguments) throws Exception {
        System.exit(ToolRunner.run(new Scores(), arguments));
    }
}
