/** The baseline and its worker threads. They start and prepare the signed messages before the timing does. */
import { Buffer } from 'node:buffer'
import { once } from 'node:events'
import { availableParallelism } from 'node:os'
import { isMainThread, parentPort, Worker, workerData } from 'node:worker_threads'
import sodium from 'sodium-native'

// A transfer is a version byte, the sender's key, further fields, and a signature over `PURPOSE`, the network and those
// bytes.
const PURPOSE = Buffer.from('chainmesh transfer')
const SENDER_OFFSET = 1

interface WorkerTask {
  network: Uint8Array
  transfers: Uint8Array
  count: number
}

/** Returns the duration in milliseconds. */
export async function verifyOnAllCores(transfers: Uint8Array[], network: Uint8Array): Promise<number> {
  const coreCount = availableParallelism()
  const workers = Array.from({ length: coreCount }, (_, core) => {
    const workerTransfers = transfers.filter((_tx, index) => index % coreCount === core)
    return new Worker(new URL(import.meta.url), {
      workerData: {
        network,
        transfers: Buffer.concat(workerTransfers),
        count: workerTransfers.length
      } satisfies WorkerTask
    })
  })
  const receiveReplies = async (): Promise<number[]> =>
    Promise.all(workers.map(async worker => (await once(worker, 'message'))[0]))
  await receiveReplies()
  const startedAt = performance.now()
  for (const worker of workers) worker.postMessage('start')
  const validCount = (await receiveReplies()).reduce((sum, workerCount) => sum + workerCount)
  if (validCount !== transfers.length)
    throw new Error(`expected ${transfers.length} valid signatures, got ${validCount}`)
  return performance.now() - startedAt
}

if (!isMainThread) {
  const { network, transfers, count } = workerData as WorkerTask
  const transferBytes = transfers.byteLength / count
  const signedMessages = Array.from({ length: count }, (_, index) => {
    const tx = Buffer.from(transfers.buffer, transfers.byteOffset + index * transferBytes, transferBytes)
    return {
      signature: tx.subarray(-sodium.crypto_sign_BYTES),
      message: Buffer.concat([PURPOSE, network, tx.subarray(0, -sodium.crypto_sign_BYTES)]),
      key: tx.subarray(SENDER_OFFSET, SENDER_OFFSET + sodium.crypto_sign_PUBLICKEYBYTES)
    }
  })
  parentPort!.once('message', () => {
    parentPort!.postMessage(
      signedMessages.filter(({ signature, message, key }) =>
        sodium.crypto_sign_verify_detached(signature, message, key)
      ).length
    )
  })
  parentPort!.postMessage('ready')
}
