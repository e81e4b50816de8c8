// Cuts each customer's clicks into sessions. Run it with -D 'shardmill.reduce.sort={time: 1}'.
const MAX_GAP = 30 * 60 * 1000;

function map() {
  emit(this.customer, { time: this.time, page: this.page });
}

function* reduce(customer, clicks) {
  let session;
  for (const { time, page } of clicks) {
    if (session && time - session.end > MAX_GAP) {
      yield session;
      session = undefined;
    }
    session ??= { customer, start: time, end: time, pages: [] };
    session.end = time;
    session.pages.push(page);
  }
  yield session;
}
