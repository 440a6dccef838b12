// Reads CloudEvents from one topic with Kafka's own client and the official SDK, and writes an answer to each
// to another: compressed, in a transaction, and after one that is aborted.
//
//   java -cp 'JARS/*' Echo.java BROKERS FROM TO COUNT
//
// For each it prints its key, its partition, and the partition that this client gives its answer.
import io.cloudevents.CloudEvent;
import io.cloudevents.core.builder.CloudEventBuilder;
import io.cloudevents.kafka.CloudEventDeserializer;
import io.cloudevents.kafka.CloudEventSerializer;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

public class Echo {
    public static void main(String[] arguments) throws Exception {
        String brokers = arguments[0], from = arguments[1], to = arguments[2];
        Map<String, Object> reading =
                Map.of("bootstrap.servers", brokers, "group.id", from, "auto.offset.reset", "earliest");
        Map<String, Object> writing =
                Map.of("bootstrap.servers", brokers, "transactional.id", to, "compression.type", "zstd");
        try (var consumer = new KafkaConsumer<>(reading, new StringDeserializer(), new CloudEventDeserializer());
                var producer = new KafkaProducer<>(writing, new StringSerializer(), new CloudEventSerializer())) {
            consumer.subscribe(List.of(from));
            var records = new ArrayList<ConsumerRecord<String, CloudEvent>>();
            while (records.size() < Integer.parseInt(arguments[3])) {
                consumer.poll(Duration.ofSeconds(1)).forEach(records::add);
            }
            producer.initTransactions();
            producer.beginTransaction();
            producer.send(answer(to, records.get(0), "java.aborted")).get();
            producer.abortTransaction();
            producer.beginTransaction();
            for (var record : records) {
                int partition = producer.send(answer(to, record, "java.answered")).get().partition();
                System.out.println(record.key() + " " + record.partition() + " " + partition);
            }
            producer.commitTransaction();
        }
    }

    static ProducerRecord<String, CloudEvent> answer(String to, ConsumerRecord<String, CloudEvent> record, String type) {
        var event = CloudEventBuilder.from(record.value()).withId("re-" + record.value().getId()).withType(type);
        return new ProducerRecord<>(to, record.key(), event.build());
    }
}
