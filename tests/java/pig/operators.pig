IMPORT '$folder/macros.pig';
REGISTER '$jar';
REGISTER '$folder/functions.py' USING jython AS py;
DEFINE twice Repeat('2');
SET shop.currency 'EUR';
%default edge `echo 2`

p = LOAD '$folder/people.txt' USING PigStorage(',') AS (name:chararray, town:chararray, age:int);
t = LOAD '$folder/towns.txt' USING PigStorage(',') AS (town:chararray, size:long);

r = FOREACH (GROUP p BY town) GENERATE
    group, COUNT(p), COUNT_STAR(p), SUM(p.age), AVG(p.age), MIN(p.name), MAX(p.age);
STORE r INTO '$out/group';
r = FOREACH (GROUP p BY (town, age)) GENERATE FLATTEN(group), COUNT_STAR(p);
STORE r INTO '$out/group_by_two';
r = FOREACH (COGROUP p BY town, t BY town) GENERATE group, COUNT_STAR(p), SUM(t.size);
STORE r INTO '$out/cogroup';
r = JOIN p BY town FULL OUTER, t BY town;
STORE r INTO '$out/outer_join';
r = JOIN p BY town LEFT, t BY town USING 'replicated';
STORE r INTO '$out/replicated_join';
q = FOREACH p GENERATE *;
r = JOIN p BY (town, age), q BY (town, age);
STORE r INTO '$out/join_by_two';
r = CROSS p, t;
STORE r INTO '$out/cross';
r = DISTINCT p;
STORE r INTO '$out/distinct';
r = UNION ONSCHEMA p, t;
STORE r INTO '$out/union';
SPLIT p INTO old IF age > 25, young OTHERWISE;
STORE young INTO '$out/split';
r = LIMIT (ORDER p BY age DESC, name) 5;
STORE r INTO '$out/order';
r = FOREACH (GROUP p BY town) {
    names = DISTINCT p.name;
    sorted = ORDER p BY age, name DESC;
    first = LIMIT sorted 1;
    grown = FILTER p BY age >= 30;
    GENERATE group, COUNT_STAR(names), FLATTEN(first.name), COUNT_STAR(grown);
};
STORE r INTO '$out/nested';
everyone = FOREACH (GROUP p ALL) GENERATE SUM(p.age) AS years;
r = FOREACH p GENERATE name, 100 * age / everyone.years;
STORE r INTO '$out/scalar';

numbered = RANK p;
STORE numbered INTO '$out/numbered';
r = RANK p BY age DESC;
STORE r INTO '$out/rank';
r = RANK p BY town, age DENSE;
STORE r INTO '$out/dense_rank';

r = count_by(p, town);
STORE r INTO '$out/macro';
ids = FOREACH numbered GENERATE rank_p AS id, name;
low, high = halves(ids, $edge);
STORE high INTO '$out/macro_of_two';

r = FOREACH p GENERATE twice(name), UPPER(name), py.half(age), SPRINTF('%4d|%s', age, town);
STORE r INTO '$out/java';
r = FOREACH (GROUP p BY town) GENERATE Repeat\$Setting('shop.currency'), org.apache.pig.builtin.IntSum(p.age);
STORE r INTO '$out/context';
r = FOREACH (GROUP (FILTER p BY name == 'ann') BY town) GENERATE FLATTEN(py.totals($1));
STORE r INTO '$out/jython';

again = LOAD '$out/macro' AS (town:chararray, n:long);
r = FILTER again BY n > 1;
STORE r INTO '$out/loaded_again';
