/** Opens the ledger in the directory `argv[2]` with pruning, and imports the block `argv[3]`, which is in hex. */
import { openLedger } from '@chainmesh/ledger'

const [path, block] = process.argv.slice(2)
const { chain, close } = await openLedger({ path, retainBlocks: 100, snapshotInterval: 0, workers: 1 })
console.log('opened')
await chain.import([Buffer.from(block, 'hex')])
await close()
