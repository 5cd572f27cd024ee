/**
 * A `BullQueue` worker that claims the entries `aa` and `bb`, prints the start time of each broadcast, and kills
 * itself.
 */
import { writeSync } from 'node:fs'
import { BullQueue } from '@chainmesh/broadcast-queue/bull'

const sentAt = {}
const queue = await BullQueue.open({
  redis: process.argv[2],
  async broadcast({ txid }) {
    sentAt[txid] = Date.now()
    if (Object.keys(sentAt).length < 2) return new Promise(() => {})
    writeSync(1, JSON.stringify(sentAt))
    process.kill(process.pid, 'SIGKILL')
  }
})
for (const txid of ['aa', 'bb']) await queue.enqueue({ txid, tx: Uint8Array.of(1) })
