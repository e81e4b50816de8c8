import com.mongodb.ConnectionString;
import com.mongodb.client.MongoClient;
import com.mongodb.client.MongoClients;
import com.mongodb.client.MongoDatabase;
import java.util.ArrayList;
import java.util.List;
import org.bson.Document;

/** Counts words with the Java driver, inline and into a collection. */
final class Words {
  private static final String MAP =
      "function () { this.x.split(' ').forEach((word) => emit(word, 1)); }";
  private static final String REDUCE = "function (word, counts) { return Array.sum(counts); }";

  private Words() {}

  @SuppressWarnings("deprecation")
  public static void main(String[] arguments) {
    ConnectionString uri = new ConnectionString(arguments[0]);
    try (MongoClient client = MongoClients.create(uri)) {
      MongoDatabase db = client.getDatabase(uri.getDatabase());
      List<Document> inline = db.getCollection("in").mapReduce(MAP, REDUCE).into(new ArrayList<>());
      db.getCollection("in").mapReduce(MAP, REDUCE).collectionName("counts").toCollection();
      for (Document row : db.getCollection("counts").find().sort(new Document("_id", 1))) {
        if (inline.contains(row)) {
          System.out.println(row.getString("_id") + " " + row.getDouble("value").intValue());
        }
      }
    }
  }
}
