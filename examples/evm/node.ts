/** The store and its pool under Ethereum's rules, and a miner. */
import { createBlock } from '@ethereumjs/block'
import { createTxFromRLP } from '@ethereumjs/tx'
import { buildBlock } from '@ethereumjs/vm'
import { createMempool, openChain } from 'chainmesh'
import { createChainRules, createGenesis } from './chain-rules.js'
import { createCommon } from './network.js'
import { createPoolRules } from './pool-rules.js'
import { setSender } from './verifier.js'
import { readHead, StoreVm } from './vm.js'
import type { Common, GethGenesis } from '@ethereumjs/common'
import type { WithdrawalData } from '@ethereumjs/util'
import type { MaybePromise, PendingAccount, StoreChain, StoreMempool } from 'chainmesh'

/** Ethereum's slot time. */
const BLOCK_SECONDS = 12n

export interface EvmPorts {
  common: Common
  chain: StoreChain
  mempool: StoreMempool<MaybePromise<PendingAccount>>
}

export async function openPorts(directory: string, network: GethGenesis): Promise<EvmPorts> {
  const common = createCommon(network)
  const chain = await openChain({ directory, genesis: await createGenesis(network), rules: createChainRules(network) })
  return { common, chain, mempool: createMempool({ chain, rules: createPoolRules(common) }) }
}

/** Builds a block on the head from the pool's best transactions. It is not imported. */
export async function mineBlock(
  { common, chain, mempool }: EvmPorts,
  { maxCount = Infinity, withdrawals = [] }: { maxCount?: number; withdrawals?: WithdrawalData[] } = {}
): Promise<Uint8Array> {
  await mempool.waitForUpdates()
  const parent = readHead(chain.state, common)
  const txs = mempool.select({ maxSize: Number(parent.gasLimit), maxCount })
  const verified = txs.map(tx => mempool.getVerified(tx))
  const context = { state: chain.state.draft(), hashAt: chain.hashAt.bind(chain) }
  return new StoreVm(common, parent.stateRoot).run(context, async vm => {
    const timestamp = parent.timestamp + BLOCK_SECONDS
    vm.common.setHardforkBy({ blockNumber: parent.number + 1n, timestamp })
    const builder = await buildBlock(vm, {
      parentBlock: createBlock({ header: parent }, { common: parent.common }),
      headerData: { timestamp },
      blockOpts: { calcDifficultyFromHeader: parent },
      ...(vm.common.isActivatedEIP(4895) && { withdrawals })
    })
    for (const [index, bytes] of txs.entries()) {
      try {
        await builder.addTransaction(
          setSender(createTxFromRLP(new Uint8Array(bytes), { common: vm.common }), verified[index])
        )
      } catch {
        // The transaction is left out: an earlier one may have spent its sender's balance, or a fork starts here.
      }
    }
    return (await builder.build()).block.serialize()
  })
}
