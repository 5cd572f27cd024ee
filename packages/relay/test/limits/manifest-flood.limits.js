import { setImmediate } from 'node:timers/promises'
import { setFlagsFromString } from 'node:v8'
import { runInNewContext } from 'node:vm'
import test from 'ava'
import {
  addChunkNode,
  addMockUploader,
  createBlock,
  inSimulation,
  KIB,
  MIB,
  RULE_SETS,
  spreadBlock
} from '../chunk-fixtures.js'

setFlagsFromString('--expose-gc')
const collectGarbage = runInNewContext('gc')

async function measureMemory() {
  for (let count = 0; count < 3; count++) await setImmediate(collectGarbage())
  const { heapUsed, arrayBuffers } = process.memoryUsage()
  return heapUsed + arrayBuffers
}

for (const [blockCount, blockBytes] of [
  [150, MIB],
  [3000, 20 * KIB]
]) {
  test.serial(
    `${blockCount} signed blocks of ${blockBytes} bytes without their last chunks use bounded memory, which is then freed`,
    inSimulation,
    async (t, simulation) => {
      const init = { rules: RULE_SETS.signed, maxBlockBytes: 2 * MIB, bytesPerSecond: 100e6 }
      const node = await addChunkNode(simulation, init)
      const neighbour = await addChunkNode(simulation, { ...init, peers: [node] })
      const producer = await addMockUploader(simulation, node, { bytesPerSecond: 100e6 })
      const block = createBlock('incomplete', blockBytes)
      const servedCount = Math.floor(blockBytes / (16 * KIB))
      const memoryBefore = await measureMemory()
      for (let index = 0; index < blockCount; index++) {
        const hash = new Uint8Array(Uint32Array.of(index).buffer)
        await producer.offerBlock(block, {
          hash,
          sign: RULE_SETS.signed.signManifest,
          isServed: chunkIndex => chunkIndex < servedCount
        })
        await simulation.run(200)
        producer.clearHistory()
      }
      t.is(producer.requestedCount, blockCount * servedCount)
      const floodBytes = (await measureMemory()) - memoryBefore
      t.true(floodBytes < 2 * 4 * init.maxBlockBytes + 8 * MIB, `two nodes grew by ${floodBytes} bytes`)
      t.true((await spreadBlock(simulation, [neighbour, node], createBlock('honest', MIB))).elapsedMs < 500)
      await simulation.run(70_000)
      const finalBytes = (await measureMemory()) - memoryBefore
      t.true(finalBytes < 10 * MIB, `${finalBytes} bytes remain`)
    }
  )
}
