//! What the compiler refuses, so that the fabric never uses memory that has moved on.
//!
//! Under each heading, the first example does not compile and the second does.
//!
//! # A scope keeps what it borrows until it ends
//!
//! ```compile_fail,E0506
//! # use unirma::*;
//! # const LIMIT: std::time::Duration = std::time::Duration::MAX;
//! # fn f(ep: &mut Endpoint, to: Remote<u8>, table: Table, counter: Counter) -> Result<()> {
//! let mut cells = [0u8; 64];
//! ep.scope(LIMIT, |s| {
//!     s.post(Get::new(&mut cells, to))?;
//!     cells[0] = 1; // the get may still be writing
//!     Ok(())
//! })?;
//! # Ok(()) }
//! ```
//!
//! ```
//! # use unirma::*;
//! # const LIMIT: std::time::Duration = std::time::Duration::MAX;
//! # fn f(ep: &mut Endpoint, to: Remote<u8>, table: Table, counter: Counter) -> Result<()> {
//! let mut cells = [0u8; 64];
//! ep.scope(LIMIT, |s| s.post(Get::new(&mut cells, to)))?;
//! cells[0] = 1;
//! # Ok(()) }
//! ```
//!
//! # Forgetting a request does not end its borrow
//!
//! ```compile_fail,E0503
//! # use unirma::*;
//! # const LIMIT: std::time::Duration = std::time::Duration::MAX;
//! # fn f(ep: &mut Endpoint, to: Remote<u8>, table: Table, counter: Counter) -> Result<()> {
//! let mut cells = [0u8; 64];
//! ep.scope(LIMIT, |s| {
//!     std::mem::forget(s.append_once(table, Match::ANY, &mut cells)?);
//!     Ok(cells[0])
//! })?;
//! # Ok(()) }
//! ```
//!
//! ```
//! # use unirma::*;
//! # const LIMIT: std::time::Duration = std::time::Duration::MAX;
//! # fn f(ep: &mut Endpoint, to: Remote<u8>, table: Table, counter: Counter) -> Result<()> {
//! let mut cells = [0u8; 64];
//! ep.scope(LIMIT, |s| {
//!     let receive = s.append_once(table, Match::ANY, &mut cells)?;
//!     let (cells, _hit) = s.wait(receive, LIMIT)?;
//!     Ok(cells[0])
//! })?;
//! # Ok(()) }
//! ```
//!
//! # A scope cannot borrow a local of its body
//!
//! ```compile_fail,E0597
//! # use unirma::*;
//! # const LIMIT: std::time::Duration = std::time::Duration::MAX;
//! # fn f(ep: &mut Endpoint, to: Remote<u8>, table: Table, counter: Counter) -> Result<()> {
//! ep.scope(LIMIT, |s| {
//!     let source = vec![1u8; 4096];
//!     s.post(Put::new(&source, to))
//! })?;
//! # Ok(()) }
//! ```
//!
//! ```
//! # use unirma::*;
//! # const LIMIT: std::time::Duration = std::time::Duration::MAX;
//! # fn f(ep: &mut Endpoint, to: Remote<u8>, table: Table, counter: Counter) -> Result<()> {
//! let source = vec![1u8; 4096];
//! ep.scope(LIMIT, |s| s.post(Put::new(&source, to)))?;
//! # Ok(()) }
//! ```
//!
//! # A scope cannot escape
//!
//! ```compile_fail,E0521
//! # use unirma::*;
//! # const LIMIT: std::time::Duration = std::time::Duration::MAX;
//! # fn f(ep: &mut Endpoint, to: Remote<u8>, table: Table, counter: Counter) -> Result<()> {
//! let mut kept = None;
//! ep.scope(LIMIT, |s| {
//!     kept = Some(s);
//!     Ok(())
//! })?;
//! # Ok(()) }
//! ```
//!
//! ```
//! # use unirma::*;
//! # const LIMIT: std::time::Duration = std::time::Duration::MAX;
//! # fn f(ep: &mut Endpoint, to: Remote<u8>, table: Table, counter: Counter) -> Result<()> {
//! let mut kept = None;
//! ep.scope(LIMIT, |s| {
//!     kept = Some(s.progress());
//!     Ok(())
//! })?;
//! # Ok(()) }
//! ```
//!
//! # A trigger needs lent memory
//!
//! ```compile_fail,E0277
//! # use unirma::*;
//! # const LIMIT: std::time::Duration = std::time::Duration::MAX;
//! # fn f(ep: &mut Endpoint, to: Remote<u8>, table: Table, counter: Counter) -> Result<()> {
//! let source = vec![1u8; 4096];
//! ep.when(counter.reaches(1), Put::new(&source, to))?;
//! # Ok(()) }
//! ```
//!
//! ```
//! # use unirma::*;
//! # const LIMIT: std::time::Duration = std::time::Duration::MAX;
//! # fn f(ep: &mut Endpoint, to: Remote<u8>, table: Table, counter: Counter) -> Result<()> {
//! let source = Lent::new(vec![1u8; 4096]);
//! ep.when(counter.reaches(1), Put::new(&source, to))?;
//! # Ok(()) }
//! ```
//!
//! # Outside a scope, a request needs owned memory
//!
//! ```compile_fail,E0277
//! # use unirma::*;
//! # const LIMIT: std::time::Duration = std::time::Duration::MAX;
//! # fn f(ep: &mut Endpoint, to: Remote<u8>, table: Table, counter: Counter) -> Result<()> {
//! let source = vec![1u8; 4096];
//! let request = ep.start(Put::new(&source, to))?;
//! # Ok(()) }
//! ```
//!
//! ```
//! # use unirma::*;
//! # const LIMIT: std::time::Duration = std::time::Duration::MAX;
//! # fn f(ep: &mut Endpoint, to: Remote<u8>, table: Table, counter: Counter) -> Result<()> {
//! let source = vec![1u8; 4096];
//! let request = ep.start(Put::new(source, to))?;
//! # Ok(()) }
//! ```
//!
//! # So does a use-once entry
//!
//! ```compile_fail,E0277
//! # use unirma::*;
//! # const LIMIT: std::time::Duration = std::time::Duration::MAX;
//! # fn f(ep: &mut Endpoint, to: Remote<u8>, table: Table, counter: Counter) -> Result<()> {
//! let mut sink = vec![0u8; 4096];
//! let receive = ep.append_once(table, Match::ANY, &mut sink)?;
//! # Ok(()) }
//! ```
//!
//! ```
//! # use unirma::*;
//! # const LIMIT: std::time::Duration = std::time::Duration::MAX;
//! # fn f(ep: &mut Endpoint, to: Remote<u8>, table: Table, counter: Counter) -> Result<()> {
//! let sink = vec![0u8; 4096];
//! let receive = ep.append_once(table, Match::ANY, sink)?;
//! # Ok(()) }
//! ```
//!
//! # Exposed memory is not a slice until it is reclaimed
//!
//! ```compile_fail,E0382
//! # use unirma::*;
//! # const LIMIT: std::time::Duration = std::time::Duration::MAX;
//! # fn f(ep: &mut Endpoint, to: Remote<u8>, table: Table, counter: Counter) -> Result<()> {
//! let mut buf = ep.alloc::<u8>(64)?;
//! let lent = ep.expose(buf, Access::WRITE)?;
//! buf[0] = 1;
//! # Ok(()) }
//! ```
//!
//! ```
//! # use unirma::*;
//! # const LIMIT: std::time::Duration = std::time::Duration::MAX;
//! # fn f(ep: &mut Endpoint, to: Remote<u8>, table: Table, counter: Counter) -> Result<()> {
//! let buf = ep.alloc::<u8>(64)?;
//! let lent = ep.expose(buf, Access::WRITE)?;
//! let mut buf = ep.reclaim(lent, LIMIT)?;
//! buf[0] = 1;
//! # Ok(()) }
//! ```
