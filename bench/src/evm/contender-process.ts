/** Runs the job that its parent sends, replies with the result, and exits on disconnection. */
import { once } from 'node:events'
import { createBlockFromRLP } from '@ethereumjs/block'
import { createNode } from '@chainmesh/node'
import { openChain } from '@chainmesh/store'
import { MemoryPool, until } from '@chainmesh/testkit'
import { multiaddr } from '@multiformats/multiaddr'
import { executeBlock } from '../../../examples/dist/evm/chain-rules.js'
import { getLink } from '../../../examples/dist/evm/encoding.js'
import { openPorts } from '../../../examples/dist/evm/node.js'
import { readHead } from '../../../examples/dist/evm/vm.js'
import { createMemoryVm } from './workload.ts'
import type { GethGenesis } from '@ethereumjs/common'
import type { Workload } from './workload.ts'

export type Job =
  | { role: 'seed'; directory: string; workload: Workload }
  | { role: 'execute'; workload: Workload; hasSenders: boolean }
  | { role: 'sync'; directory: string; network: GethGenesis; blockCount: number; address: string }

export interface Measurement {
  seconds: number
  /** Of all threads. */
  cpuSeconds: number
  stateRoot: Uint8Array
}

/** `runTask` returns the final state root. */
async function measureTask(runTask: () => Promise<Uint8Array>): Promise<Measurement> {
  const [startedAt, startUsage] = [performance.now(), process.cpuUsage()]
  const stateRoot = await runTask()
  const { user, system } = process.cpuUsage(startUsage)
  return { seconds: (performance.now() - startedAt) / 1000, cpuSeconds: (user + system) / 1e6, stateRoot }
}

/** The seed only serves the blocks, so it does not execute them. */
async function startSeed(directory: string, { genesis, blocks }: Workload): Promise<string> {
  const chain = await openChain({ directory, genesis, rules: { link: getLink } })
  await chain.import(blocks)
  await chain.flush()
  return (await createNode({ chain, mempool: new MemoryPool() })).addresses[0]!
}

async function measureExecution(workload: Workload, hasSenders: boolean): Promise<Measurement> {
  const vm = await createMemoryVm(workload.network)
  const senders = workload.publicKeys.map(keys => (hasSenders ? keys.map(publicKey => ({ publicKey })) : []))
  let parent = createBlockFromRLP(workload.genesis, { common: vm.common }).header
  return measureTask(async () => {
    for (const [index, block] of workload.blocks.entries())
      parent = (await executeBlock(vm, { block, verified: senders[index]! }, parent)).header
    return vm.stateManager.getStateRoot()
  })
}

async function measureSync({ directory, network, blockCount, address }: Job & { role: 'sync' }): Promise<Measurement> {
  const { chain, mempool, common } = await openPorts(directory, network)
  const node = await createNode({ chain, mempool })
  return measureTask(async () => {
    await node.host.dial(multiaddr(address))
    await until(chain, 'head', () => chain.status().height === blockCount)
    await Promise.all([chain.flush(), mempool.waitForUpdates()])
    return readHead(chain.state, common).stateRoot
  })
}

process.on('disconnect', () => process.exit())
const [job] = (await once(process, 'message')) as [Job]
if (job.role === 'seed') process.send!(await startSeed(job.directory, job.workload))
else process.send!(await (job.role === 'sync' ? measureSync(job) : measureExecution(job.workload, job.hasSenders)))
