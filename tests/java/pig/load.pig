a = LOAD '$folder/rows.txt' USING PigStorage('|') AS (
    id:int, raw, i:int, l:long, f:float, d:double, s:chararray, z:boolean, at:datetime,
    t:(x:int, y:chararray), b:{(v:int)}, c:{(v:int)}, w:{(v:chararray)}, m:[int]);
