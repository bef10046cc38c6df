// One JSON value on each line. A string is a payload in hex, and is decoded. An object is encoded, to hex.
const Long = require("long");
const tahu = require("sparkplug-payload").get("spBv1.0");

require("readline").createInterface({ input: process.stdin }).on("line", (line) => {
  const given = JSON.parse(line);
  const answer = typeof given === "string"
    ? tahu.decodePayload(Buffer.from(given, "hex"))
    : Buffer.from(tahu.encodePayload(given)).toString("hex");
  console.log(JSON.stringify(answer, (_, value) => (Long.isLong(value) ? value.toNumber() : value)));
});
