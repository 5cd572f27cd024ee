/** The largest genesis and the largest block of the ledger. */
import { ChainmeshError, sha256 } from '@chainmesh/core'
import {
  createGenesis,
  encodeGenesis,
  formatAddress,
  generateKey,
  openLedger,
  signBlock,
  signTransfer
} from '@chainmesh/ledger'
import { createTempDirectory } from '../../../store/test/fixtures/chains.js'
import { createNumberedBytes, throwIfRejected } from '../../../../test/limits/fixtures.js'
import { createArray, MIB, testRejectionAbove } from '../../../../test/support/limits.js'

const key = generateKey()

testRejectionAbove(
  'accounts in a genesis, which must fit in a block',
  100_000,
  { code: 'BAD_GENESIS' },
  (accountCount, t) => {
    const accounts = createArray(accountCount, index => ({
      address: formatAddress(sha256(createNumberedBytes(index))),
      balance: 10n ** 14n
    }))
    t.true(encodeGenesis(createGenesis({ authorities: [key.address], accounts })).length <= 16 * MIB)
  }
)

testRejectionAbove('transfers in a block', 25_000, { instanceOf: ChainmeshError }, async (transferCount, t) => {
  const genesis = createGenesis({ authorities: [key.address], accounts: [{ address: key.address, balance: 1n }] })
  const { chain, close } = await openLedger({ path: createTempDirectory(t), genesis })
  const txs = createArray(transferCount, nonce =>
    signTransfer(key, { network: chain.network, to: key.publicKey, amount: 1n, fee: 0n, nonce: BigInt(nonce) })
  )
  throwIfRejected(
    await chain.import([signBlock(key, { network: chain.network, parent: chain.genesis, slot: 1, txs })]).finally(close)
  )
})
