-- For each owner: how many high readings its sensors gave, their mean, and from how many sensors.
%default floor 0.9

logs = LOAD '$mongos/demo.logs' USING MongoLoader('d_id:chararray, v:double');
devices = LOAD '$mongos/demo.devices' USING MongoLoader('id:chararray, owner:chararray', 'id');
high = FILTER logs BY v > $floor;
readings = JOIN high BY d_id, devices BY id USING 'replicated';

owners = FOREACH (GROUP readings BY owner) {
  sensors = DISTINCT readings.id;
  GENERATE group AS owner, COUNT(readings) AS readings, AVG(readings.v) AS mean, COUNT(sensors) AS sensors;
}
ranked = ORDER owners BY readings DESC;
DUMP ranked;
