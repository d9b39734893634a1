import java.nio.file.Files;
import java.util.Base64;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.io.BytesWritable;
import org.apache.hadoop.io.LongWritable;
import org.apache.hadoop.io.SequenceFile;
import org.apache.hadoop.io.SequenceFile.Writer;
import org.apache.hadoop.io.compress.CompressionCodec;
import org.apache.hadoop.util.ReflectionUtils;

/** Arguments: a file of base64 lines, an output directory, and then any number of COMPRESSION-CODEC. */
public class WriteSequenceFiles {
    public static void main(String[] arguments) throws Exception {
        Configuration conf = new Configuration();
        conf.setInt("io.seqfile.compress.blocksize", 40_000);
        for (int index = 2; index < arguments.length; index++) {
            String[] form = arguments[index].split("-");
            Class<?> kind = Class.forName("org.apache.hadoop.io.compress." + form[1] + "Codec");
            CompressionCodec codec = (CompressionCodec) ReflectionUtils.newInstance(kind, conf);
            try (Writer writer = SequenceFile.createWriter(conf,
                    Writer.file(new Path(arguments[1], arguments[index])),
                    Writer.keyClass(LongWritable.class),
                    Writer.valueClass(BytesWritable.class),
                    Writer.compression(SequenceFile.CompressionType.valueOf(form[0]), codec))) {
                long number = 0;
                for (String line : Files.readAllLines(java.nio.file.Path.of(arguments[0]))) {
                    writer.append(new LongWritable(number++), new BytesWritable(Base64.getDecoder().decode(line)));
                }
            }
        }
    }
}
