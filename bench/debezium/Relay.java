// Debezium's embedded engine with its outbox router, sending to Kafka with acks=all.
//
//   java -cp 'JARS/*' Relay.java POSTGRES_PORT BROKERS
//
// It is tuned for speed: large batches, a poll every millisecond, no conversion of the payload, and a producer
// that is never waited for but when offsets are stored.
import io.debezium.embedded.Connect;
import io.debezium.engine.ChangeEvent;
import io.debezium.engine.DebeziumEngine;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringSerializer;
import org.apache.kafka.connect.source.SourceRecord;

public class Relay implements DebeziumEngine.ChangeConsumer<ChangeEvent<SourceRecord, SourceRecord>> {
    static final long STORE_OFFSETS_EVERY_MS = 1000;

    final KafkaProducer<String, String> producer;
    long storedAt = System.currentTimeMillis();

    Relay(String brokers) {
        Map<String, Object> settings =
                Map.of("bootstrap.servers", brokers, "acks", "all", "linger.ms", 0, "batch.size", 500_000);
        producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer());
    }

    @Override
    public void handleBatch(
            List<ChangeEvent<SourceRecord, SourceRecord>> events,
            DebeziumEngine.RecordCommitter<ChangeEvent<SourceRecord, SourceRecord>> committer)
            throws InterruptedException {
        for (var event : events) {
            SourceRecord record = event.value();
            var message = new ProducerRecord<>(record.topic(), (String) record.key(), (String) record.value());
            message.headers().add("id", record.headers().lastWithName("id").value().toString().getBytes());
            producer.send(message);
        }
        if (!events.isEmpty() && System.currentTimeMillis() - storedAt >= STORE_OFFSETS_EVERY_MS) {
            producer.flush();
            committer.markProcessed(events.get(events.size() - 1));
            committer.markBatchFinished();
            storedAt = System.currentTimeMillis();
        }
    }

    public static void main(String[] arguments) throws Exception {
        var settings = new Properties();
        settings.load(new java.io.StringReader("""
                name=bench
                connector.class=io.debezium.connector.postgresql.PostgresConnector
                offset.storage=org.apache.kafka.connect.storage.MemoryOffsetBackingStore
                database.hostname=127.0.0.1
                database.user=postgres
                database.dbname=bench
                topic.prefix=bench
                plugin.name=pgoutput
                slot.name=debezium
                publication.name=debezium
                snapshot.mode=no_data
                table.include.list=public.outbox
                max.batch.size=8192
                max.queue.size=32768
                poll.interval.ms=1
                record.processing.threads=1
                transforms=outbox
                transforms.outbox.type=io.debezium.transforms.outbox.EventRouter
                transforms.outbox.route.topic.replacement=${routedByValue}
                """));
        settings.put("database.port", arguments[0]);
        DebeziumEngine.create(Connect.class).using(settings).notifying(new Relay(arguments[1])).build().run();
    }
}
