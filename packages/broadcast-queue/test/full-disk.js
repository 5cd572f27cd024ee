/** Run under a file size limit below 8 MB. Prints the status or the error code of each enqueue. */
import { DurableQueue } from '@chainmesh/broadcast-queue/durable'

const queue = new DurableQueue({ path: process.argv[2], broadcast() {} })
for (const byteLength of [8e6, 1, 9e6]) {
  const payload = { txid: String(byteLength), tx: new Uint8Array(byteLength) }
  console.log(
    await queue.enqueue(payload).then(
      ({ status }) => status,
      ({ code }) => code
    )
  )
}
await queue.close()
