/**
 * @packageDocumentation
 *
 * The wallet API: keys, addresses, signing, and a client that pays and follows the chain. It loads neither LMDB nor
 * libp2p.
 *
 * @example
 *
 * ```ts
 * const key = await loadAccountKey('accounts/alice.json', passphrase)
 * const { id } = await new LedgerClient('http://127.0.0.1:8645').pay(key, { to: 'cm1…', amount: 25n })
 * ```
 */
export * from '../keys/key-files.js'
export * from './browser.js'
