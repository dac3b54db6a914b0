//! A query whose names are resolved. Any SQL and its Spine Normal Form are both held this way.

use std::{
    rc::Rc,
    sync::atomic::{AtomicUsize, Ordering},
};

use super::Table;

/// One use of a relation in a `FROM`, distinct from all others.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct ItemId(usize);

pub type ColumnId = (ItemId, usize);

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Expr {
    pub op: Op,
    pub args: Vec<Expr>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Op {
    Column(ColumnId),
    /// As both languages spell it.
    Literal(String),
    Prefix(&'static str),
    Infix(&'static str),
    Postfix(&'static str),
    Between,
    InList,
    /// Conditions and results in turn, then the result otherwise.
    Case,
    Cast {
        to: String,
        or_null: bool,
    },
    Function(String),
    Call(Box<Call<Expr>>),
    Subquery(Use, Box<Block>),
    /// A construct that no rule knows, by its name.
    Unknown(String),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Use {
    /// This output of its only row.
    Scalar(usize),
    Exists,
    /// Whether the argument compares so with some row; `IN` is `Any("=")`.
    Any(&'static str),
}

/// An aggregate or window call.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Call<T> {
    pub name: String,
    pub distinct: bool,
    pub args: Vec<T>,
    /// Conditions that must all hold.
    pub filter: Vec<T>,
    pub partition: Vec<T>,
    pub order: Vec<(T, Direction)>,
    /// A window has a frame, which may be empty text.
    pub frame: Option<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Direction {
    pub descending: bool,
    pub nulls_first: bool,
}

/// One `SELECT`. Lists of conditions must all hold.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Block {
    pub from: Vec<Item>,
    pub filter: Vec<Expr>,
    /// Empty for aggregates over all rows.
    pub group: Option<Vec<Expr>>,
    pub having: Vec<Expr>,
    pub qualify: Vec<Expr>,
    /// The name is empty where the query gives none.
    pub outputs: Vec<(String, Expr)>,
    pub distinct: bool,
    pub order: Vec<(Expr, Direction)>,
    pub limit: Option<u64>,
    pub offset: u64,
    /// The limit counts anew for each value of these.
    pub limit_per: Vec<Expr>,
    pub line: u64,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Item {
    pub id: ItemId,
    pub alias: String,
    pub relation: Rc<Relation>,
    pub join: Join,
    pub on: Vec<Expr>,
    pub line: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Join {
    Inner,
    Left,
    Right,
    Full,
}

/// A table, a CTE or a subquery in `FROM`. It reads nothing of the query around it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Relation {
    pub name: String,
    pub columns: Vec<String>,
    /// Sets of columns on which no two rows agree. An empty set means at most one row.
    pub keys: Vec<Vec<usize>>,
    pub body: Body,
    /// A CTE's first and last line.
    pub lines: Option<(u64, u64)>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Body {
    Table(Table),
    Select(Box<Block>),
    Set { operator: &'static str, all: bool, branches: Vec<Block> },
}

impl Expr {
    pub fn new(op: Op, args: impl Into<Vec<Expr>>) -> Expr {
        Expr { op, args: args.into() }
    }

    pub fn column(column: ColumnId) -> Expr {
        Expr::new(Op::Column(column), [])
    }

    pub fn literal(text: impl ToString) -> Expr {
        Expr::new(Op::Literal(text.to_string()), [])
    }

    pub fn infix(self, operator: &'static str, right: Expr) -> Expr {
        Expr::new(Op::Infix(operator), [self, right])
    }

    pub fn postfix(self, operator: &'static str) -> Expr {
        Expr::new(Op::Postfix(operator), [self])
    }

    pub fn negated(self) -> Expr {
        Expr::new(Op::Prefix("NOT"), [self])
    }

    pub fn above_zero(self) -> Expr {
        self.infix(">", Expr::literal(0))
    }

    pub fn all(conditions: impl IntoIterator<Item = Expr>) -> Option<Expr> {
        conditions.into_iter().reduce(|left, right| left.infix("AND", right))
    }

    pub fn as_column(&self) -> Option<ColumnId> {
        if let Op::Column(column) = self.op { Some(column) } else { None }
    }

    pub fn is_aggregate(&self) -> bool {
        matches!(&self.op, Op::Call(call) if call.frame.is_none())
    }

    pub fn is_window(&self) -> bool {
        matches!(&self.op, Op::Call(call) if call.frame.is_some())
    }

    pub fn is_subquery(&self) -> bool {
        matches!(self.op, Op::Subquery(..))
    }

    /// The operands of a chain of `AND` or `OR`.
    pub fn split(self, operator: &'static str) -> Vec<Expr> {
        match self.op == Op::Infix(operator) {
            true => self.args.into_iter().flat_map(|arg| arg.split(operator)).collect(),
            false => vec![self],
        }
    }

    /// An equality's sides, both ways round.
    pub fn sides(&self) -> Vec<(&Expr, &Expr)> {
        match (&self.op, self.args.as_slice()) {
            (Op::Infix("="), [left, right]) => vec![(left, right), (right, left)],
            _ => Vec::new(),
        }
    }

    /// Its operands, without what is inside a subquery.
    pub fn children(&self) -> Vec<&Expr> {
        let Op::Call(call) = &self.op else { return self.args.iter().collect() };
        let order = call.order.iter().map(|(key, _)| key);
        call.args.iter().chain(&call.filter).chain(&call.partition).chain(order).collect()
    }

    pub fn children_mut(&mut self) -> Vec<&mut Expr> {
        let Op::Call(call) = &mut self.op else { return self.args.iter_mut().collect() };
        let order = call.order.iter_mut().map(|(key, _)| key);
        call.args.iter_mut().chain(&mut call.filter).chain(&mut call.partition).chain(order).collect()
    }

    /// Itself and all below it, without what is inside a subquery.
    pub fn nodes(&self) -> Vec<&Expr> {
        let (mut nodes, mut pending) = (Vec::new(), vec![self]);
        while let Some(node) = pending.pop() {
            pending.extend(node.children().into_iter().rev());
            nodes.push(node);
        }
        nodes
    }

    pub fn has(&self, test: impl Fn(&Expr) -> bool) -> bool {
        self.nodes().into_iter().any(test)
    }

    /// The columns that it reads, those that its subqueries read of it included.
    pub fn reads(&self) -> Vec<ColumnId> {
        let read = |node: &Expr| match &node.op {
            Op::Column(column) => vec![*column],
            Op::Subquery(_, block) => block.outer_reads(),
            _ => Vec::new(),
        };
        self.nodes().into_iter().flat_map(read).collect()
    }

    pub fn reads_only(&self, items: &[ItemId]) -> bool {
        self.reads().iter().all(|(item, _)| items.contains(item))
    }

    pub fn reads_any(&self, items: &[ItemId]) -> bool {
        self.reads().iter().any(|(item, _)| items.contains(item))
    }

    /// Replaces the outermost parts that `replace` answers for. It is told whether the part is in a subquery.
    pub fn rewrite(&mut self, replace: &mut dyn FnMut(&Expr, bool) -> Option<Expr>) {
        self.rewrite_at(false, replace);
    }

    fn rewrite_at(&mut self, nested: bool, replace: &mut dyn FnMut(&Expr, bool) -> Option<Expr>) {
        if let Some(replacement) = replace(self, nested) {
            *self = replacement;
            return;
        }
        self.children_mut().into_iter().for_each(|child| child.rewrite_at(nested, replace));
        if let Op::Subquery(_, block) = &mut self.op {
            block.exprs_mut().for_each(|expr| expr.rewrite_at(true, replace));
        }
    }
}

impl<T> Call<T> {
    pub fn new(name: &str, args: impl Into<Vec<T>>) -> Call<T> {
        let (filter, partition, order) = (Vec::new(), Vec::new(), Vec::new());
        Call {
            name: name.to_owned(),
            distinct: false,
            args: args.into(),
            filter,
            partition,
            order,
            frame: None,
        }
    }

    pub fn try_map<U, E>(&self, mut map: impl FnMut(&T) -> Result<U, E>) -> Result<Call<U>, E> {
        Ok(Call {
            name: self.name.clone(),
            distinct: self.distinct,
            args: self.args.iter().map(&mut map).collect::<Result<_, _>>()?,
            filter: self.filter.iter().map(&mut map).collect::<Result<_, _>>()?,
            partition: self.partition.iter().map(&mut map).collect::<Result<_, _>>()?,
            order: self.order.iter().map(|(key, way)| Ok((map(key)?, *way))).collect::<Result<_, _>>()?,
            frame: self.frame.clone(),
        })
    }
}

impl Call<Expr> {
    pub fn count(filter: impl Into<Vec<Expr>>) -> Expr {
        Call { filter: filter.into(), ..Call::new("count", []) }.into()
    }

    pub fn row_number(partition: Vec<Expr>, order: Vec<(Expr, Direction)>) -> Expr {
        Call { partition, order, frame: Some(String::new()), ..Call::new("row_number", []) }.into()
    }
}

impl From<Call<Expr>> for Expr {
    fn from(call: Call<Expr>) -> Expr {
        Expr::new(Op::Call(Box::new(call)), [])
    }
}

impl Block {
    /// `SELECT * FROM relation`
    pub fn all_of(relation: Rc<Relation>) -> Block {
        let item = Item::new(relation);
        let outputs = item.relation.columns.iter().cloned().zip(item.columns()).collect();
        Block { from: vec![item], outputs, ..Block::default() }
    }

    pub fn ids(&self) -> Vec<ItemId> {
        self.from.iter().map(|item| item.id).collect()
    }

    pub fn item(&self, id: ItemId) -> Option<&Item> {
        self.from.iter().find(|item| item.id == id)
    }

    /// What is computed after any grouping.
    pub fn late(&self) -> impl Iterator<Item = &Expr> {
        let (outputs, order) = (self.outputs.iter().map(|(_, e)| e), self.order.iter().map(|(e, _)| e));
        outputs.chain(order).chain(&self.having).chain(&self.qualify).chain(&self.limit_per)
    }

    pub fn late_mut(&mut self) -> impl Iterator<Item = &mut Expr> {
        self.halves_mut().1
    }

    pub fn exprs(&self) -> impl Iterator<Item = &Expr> {
        let on = self.from.iter().flat_map(|item| &item.on);
        self.late().chain(self.group.iter().flatten()).chain(on).chain(&self.filter)
    }

    pub fn exprs_mut(&mut self) -> impl Iterator<Item = &mut Expr> {
        let (early, late) = self.halves_mut();
        late.chain(early)
    }

    fn halves_mut(&mut self) -> (impl Iterator<Item = &mut Expr>, impl Iterator<Item = &mut Expr>) {
        let on = self.from.iter_mut().flat_map(|item| &mut item.on);
        let listed = self.outputs.iter_mut().map(|(_, e)| e).chain(self.order.iter_mut().map(|(e, _)| e));
        (
            self.group.iter_mut().flatten().chain(on).chain(&mut self.filter),
            listed.chain(&mut self.having).chain(&mut self.qualify).chain(&mut self.limit_per),
        )
    }

    /// The columns that it reads and that none of its own items has, each once.
    pub fn outer_reads(&self) -> Vec<ColumnId> {
        let reads = self.exprs().flat_map(Expr::reads).filter(|(item, _)| self.item(*item).is_none());
        reads.collect::<indexmap::IndexSet<_>>().into_iter().collect()
    }

    /// Reads each of `columns` from the same position of `item` instead.
    pub fn redirect(&mut self, columns: &[ColumnId], item: ItemId) {
        let mut moved = |expr: &Expr, _| {
            let position = columns.iter().position(|column| Some(*column) == expr.as_column())?;
            Some(Expr::column((item, position)))
        };
        self.exprs_mut().for_each(|expr| expr.rewrite(&mut moved));
    }

    pub fn is_cut(&self) -> bool {
        self.limit.is_some() || self.offset > 0
    }

    pub fn is_total(&self) -> bool {
        self.group.as_ref().is_some_and(Vec::is_empty)
    }

    pub fn has_window(&self) -> bool {
        self.late().any(|expr| expr.has(Expr::is_window))
    }
}

impl Item {
    pub fn new(relation: Rc<Relation>) -> Item {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        let id = ItemId(NEXT.fetch_add(1, Ordering::Relaxed));
        Item { id, alias: relation.name.clone(), relation, join: Join::Inner, on: Vec::new(), line: 0 }
    }

    pub fn column(&self, position: usize) -> Expr {
        Expr::column((self.id, position))
    }

    pub fn columns(&self) -> Vec<Expr> {
        (0..self.relation.columns.len()).map(|position| self.column(position)).collect()
    }

    pub fn is_table(&self) -> bool {
        matches!(self.relation.body, Body::Table(_))
    }

    /// Whether the join keeps its rows that match none before it.
    pub fn keeps_unmatched(&self) -> bool {
        matches!(self.join, Join::Right | Join::Full)
    }
}

impl Relation {
    pub fn new(name: &str, body: Body) -> Relation {
        let names = |block: &Block| block.outputs.iter().map(|(name, _)| name.clone()).collect();
        let columns: Vec<String> = match &body {
            Body::Table(table) => table.columns.iter().map(|column| column.name.clone()).collect(),
            Body::Select(block) => names(block),
            Body::Set { branches, .. } => names(&branches[0]),
        };
        let keys = super::grain::keys_of(&body, columns.len());
        Relation { name: name.to_owned(), columns, keys, body, lines: None }
    }

    pub fn select(name: &str, block: Block) -> Rc<Relation> {
        Rc::new(Relation::new(name, Body::Select(Box::new(block))))
    }

    pub fn blocks(&self) -> &[Block] {
        match &self.body {
            Body::Table(_) => &[],
            Body::Select(block) => std::slice::from_ref(block),
            Body::Set { branches, .. } => branches,
        }
    }
}

/// The relations below a block, each once and after those that it reads.
pub fn relations_below(block: &Block) -> Vec<Rc<Relation>> {
    fn visit(block: &Block, found: &mut Vec<Rc<Relation>>) {
        for item in &block.from {
            if !found.iter().any(|known| Rc::ptr_eq(known, &item.relation)) {
                item.relation.blocks().iter().for_each(|block| visit(block, found));
                found.push(item.relation.clone());
            }
        }
        for node in block.exprs().flat_map(Expr::nodes) {
            if let Op::Subquery(_, inner) = &node.op {
                visit(inner, found);
            }
        }
    }
    let mut found = Vec::new();
    visit(block, &mut found);
    found
}
