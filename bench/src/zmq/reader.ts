/**
 * The subscriber process. It parses every message, checks each transaction's index, and reports at each given count.
 */
import { Subscriber } from 'zeromq'

const TOPIC = 'json-minimal-txpool_add'

const [endpoint, ...counts] = process.argv.slice(2)
const reportCounts = new Set(counts.map(Number))
const socket = new Subscriber({ linger: 0 })
process.once('disconnect', () => {
  socket.close()
})
socket.subscribe(TOPIC)
socket.connect(endpoint!)

let receivedCount = 0
let messageCount = 0
for await (const [frame] of socket) {
  messageCount++
  for (const { id, fee } of JSON.parse(frame!.toString('utf8', TOPIC.length + 1)) as Array<{
    id: string
    fee: number
  }>) {
    if (fee !== receivedCount || id.length !== 64)
      throw new Error(`expected transaction ${receivedCount}, and got ${fee}`)
    if (reportCounts.has(++receivedCount)) process.send!(messageCount)
  }
}
