import { once } from 'node:events'
import { syncChain } from './sync-chain.ts'
import type { SyncTarget } from './sync-chain.ts'

process.on('disconnect', () => process.exit())
const [target] = (await once(process, 'message')) as [SyncTarget]
process.send!(await syncChain(target))
